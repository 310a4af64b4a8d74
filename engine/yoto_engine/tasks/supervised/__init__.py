"""Predicting columns of a table from its other columns, or from its pictures."""

from yoto_engine.tasks.supervised.task import Supervised

__all__ = ["Supervised"]
