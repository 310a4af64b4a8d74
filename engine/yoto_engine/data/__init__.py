"""Tables and pictures as people save them, read into typed columns.

`ingest` turns a file into one Parquet file and a profile, and `table` reads that back. On the way in,
`sources` finds the format and yields chunks of text, `survey` gathers evidence about each column, and
`column_types` and `columns` decide what it is and how it is spelt. `cells` and `images` hold the rules for
one value, which requests and files share.
"""
