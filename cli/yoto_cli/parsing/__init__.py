"""Flags, options and YAML files as typed values."""
