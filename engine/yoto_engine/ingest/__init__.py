"""Tables and pictures as people save them, read into typed columns.

`pipeline.ingest` turns a file into one Parquet file and a profile. On the way, `readers` finds the format and
yields chunks of text, and `typing` gathers statistics of each column and decides what it holds. `stream`
reads a file by the same rules for scoring, and `retype` changes a stored table whose file is gone.
"""
