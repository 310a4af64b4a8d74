"""One reader for each file format. Each yields chunks of cells."""
