"""Structured logs on standard error: readable on a terminal, and one JSON object a line anywhere else."""

import logging
import sys
from contextlib import suppress
from typing import Literal

import structlog
from pydantic_settings import BaseSettings, SettingsConfigDict
from structlog.typing import Processor


class LogSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="YOTO_", frozen=True)

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "json", "text"] = "auto"


class _StandardError:
    """A log that cannot be written, as on a full disk, must not stop the work that it tells of."""

    def msg(self, line: str) -> None:
        with suppress(OSError):
            sys.stderr.write(line + "\n")

    debug = info = warning = error = critical = exception = msg


def configure_logging(settings: LogSettings | None = None) -> None:
    """Send our logs, and the libraries' warnings, through one formatter.

    Whatever is bound with `structlog.contextvars`, such as a job's or a request's id, is added to each line.
    """
    settings = settings or LogSettings()
    terminal = sys.stderr.isatty()
    renderers: list[Processor] = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    if settings.log_format == "text" or (settings.log_format == "auto" and terminal):
        # Values are shown by their repr, so that a user's text cannot drive the terminal, and tracebacks come
        # without their local variables, which may hold a token.
        renderers = [
            structlog.dev.ConsoleRenderer(
                colors=terminal, repr_native_str=True, exception_formatter=structlog.dev.plain_traceback
            )
        ]
    context: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
    ]
    structlog.configure(
        processors=[*context, *renderers],
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
        logger_factory=lambda *_: _StandardError(),
    )
    handler = logging.StreamHandler()
    handler.setLevel(logging.DEBUG if settings.log_level == "debug" else logging.WARNING)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[*context, structlog.stdlib.add_logger_name],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *renderers],
        )
    )
    logging.basicConfig(handlers=[handler], force=True)
