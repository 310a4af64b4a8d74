"""Where things are kept, and for how long. Each setting is `YOTO_<NAME>`."""

from pathlib import Path
from typing import Annotated

from platformdirs import user_data_path
from pydantic import AfterValidator, Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from yoto_spec.schema import Count, Positive

DAY = 86_400


class StoreSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="YOTO_", frozen=True, env_ignore_empty=True)

    home: Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())] = user_data_path("yoto")
    #: `s3://bucket/prefix`, set up by the `AWS_*` variables, or a folder; by default `store` under `home`.
    store_url: str | None = None
    #: Where logged predictions and their outcomes go; by default `predictions` in the file store.
    predictions_url: str | None = None
    #: By default, the private Redis that `yoto up` runs for `home`.
    redis_url: str | None = Field(default=None, repr=False)
    #: How long a worker may stay silent before its job is given to another.
    lease_seconds: Positive = 10
    #: How long a job may run, over all its attempts, before it fails. Resuming gives it as long again.
    max_job_seconds: Positive | None = None
    #: How long a job may go without a step or a report before it fails.
    max_stall_seconds: Positive = 1800
    #: How many of a job's newest events are kept.
    max_events: Count = 5_000
    #: How long a job's events, and the checkpoints of a failed or cancelled one, outlast it.
    retention_seconds: Count = 7 * DAY
