"""Where `yoto predict` writes its results."""
