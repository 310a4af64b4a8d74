"""Scoring a file for `yoto predict`."""
