"""Feed-forward style transfer, with a weight for the content, for each style and for smoothness."""

from yoto_engine.tasks.style.task import Style

__all__ = ["Style"]
