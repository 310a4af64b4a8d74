"""Scoring a task on held-out rows, and measuring its front."""
