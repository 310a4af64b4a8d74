"""An ingested dataset: its table, its rows as arrays, and its splits."""
