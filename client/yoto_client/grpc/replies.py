"""Moved to `yoto_client.replies` and `yoto_client.results`."""

from yoto_client.replies import prediction, record, swept
from yoto_client.results import Prediction

__all__ = ["Prediction", "prediction", "record", "swept"]
