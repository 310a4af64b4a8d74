"""Scoring a whole file into a CSV file, for `yoto predict` and for the API alike."""
