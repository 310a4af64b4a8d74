"""A learned image codec, for every trade-off between size and quality at once."""

from yoto_engine.tasks.codec.task import Codec

__all__ = ["Codec"]
