"""Bounds on what one upload, job or call may ask for. Each is set by `YOTO_<NAME>`."""

from pydantic_settings import BaseSettings, SettingsConfigDict

from yoto_spec.errors import TooLarge

GIB = 2**30
MIB = 2**20


class Limits(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="YOTO_", frozen=True)

    max_upload_bytes: int = 8 * GIB
    max_unpacked_bytes: int = 32 * GIB
    max_columns: int = 10_000
    max_pixels: int = 64_000_000
    max_request_bytes: int = 128 * MIB
    max_rows: int = 100_000
    max_values: int = 100_000_000
    max_nesting: int = 32
    max_parameters: int = 500_000_000
    #: A pushed model's file, both packed and unpacked.
    max_model_bytes: int = 2 * GIB
    #: The time and memory of the process that tries a version before it is published.
    max_trial_seconds: int = 120
    max_trial_bytes: int = 8 * GIB

    def check(self, limit: str, amount: int, what: str) -> None:
        """Refuse `amount` past a limit: `limits.check("max_rows", 7, "the number of rows in inputs")`."""
        if amount > (most := getattr(self, limit)):
            raise TooLarge(
                f"{what} is {amount:,}, past the limit of {most:,}; "
                f"make it smaller or raise YOTO_{limit.upper()}"
            )
