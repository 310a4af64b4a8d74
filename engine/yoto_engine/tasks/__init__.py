"""Tasks: each is a network and its named loss terms."""
