"""The `yoto` command, and the local stack."""
