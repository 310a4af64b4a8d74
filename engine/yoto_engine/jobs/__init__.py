"""Whole jobs: validating, training, fitting in a notebook, warm starts, evaluating and tuning."""
