"""Deciding each column's type from statistics of its cells."""
