"""How the API and the inference server are set up. Each field is set by `YOTO_<NAME>`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, SecretStr
from pydantic_settings import NoDecode

from yoto_spec.config.limits import GIB, MIB, Limits
from yoto_spec.schema import Count
from yoto_store.settings import StoreSettings

#: 0 takes any free port.
PortNumber = Annotated[int, Field(ge=0, le=65535)]
_commas = BeforeValidator(lambda value: value.replace(",", " ").split() if isinstance(value, str) else value)


class ServiceSettings(StoreSettings):
    host: str = "127.0.0.1"
    http_port: PortNumber = 8000
    grpc_port: PortNumber = 50051
    #: `native` answers several times as many calls, but needs tokens and bounds its callers less.
    grpc_front: Literal["grpcio", "native"] = "grpcio"
    #: Whether `yoto serve` opens its HTTP port. Under `yoto up` it does not, as the API has the same routes.
    serve_http: bool = True
    #: A private folder through which `yoto serve` adds its metrics to the API's. `yoto up` sets it.
    metrics_dir: Path | None = None
    #: How many processes of `yoto serve` share the two ports.
    processes: Count = 1
    #: How long calls in progress may take to finish after SIGTERM.
    drain_seconds: Count = 8
    #: After this long a caller is asked to connect again, which spreads callers over new replicas.
    connection_seconds: Count = 60

    manage_tokens: Annotated[list[SecretStr], NoDecode, _commas] = []
    predict_tokens: Annotated[list[SecretStr], NoDecode, _commas] = []
    #: One token a line: `predict <token>` or `manage <token>`, then an optional label. A bare token manages.
    token_file: Path | None = None
    #: Names besides loopback's under which browsers reach this server, such as a proxy's.
    allowed_hosts: Annotated[list[str], NoDecode, _commas] = []
    tls_cert: Path | None = None
    tls_key: Path | None = None

    device: Literal["auto", "cpu", "cuda"] = "auto"
    #: The threads that one batch may use.
    threads: Count = 1
    max_batch_rows: Count = 256
    #: How much may be waiting for one model before further calls are refused.
    max_queued_calls: Count = 2048
    max_queued_bytes: int = Field(default=512 * MIB, ge=1)
    #: Past this, the versions that were called longest ago are unloaded.
    max_loaded_bytes: int = Field(default=4 * GIB, ge=1)

    limits: Limits = Field(default_factory=Limits)
