"""A job: what a user writes, and what a run reports."""
