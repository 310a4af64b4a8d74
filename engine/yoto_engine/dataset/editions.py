"""The edition of a job's defaults, as a task's `draft` learns it."""

from yoto_engine.dataset.folds import TrainingRows
from yoto_engine.dataset.rows import Rows
from yoto_spec.job.spec import EDITION


def edition_of(training: Rows) -> int:
    """Return the edition of the job that these rows train. Rows that belong to no job have the latest."""
    return training.edition if isinstance(training, TrainingRows) else EDITION
