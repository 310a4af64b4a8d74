"""The alternatives that we are measured against, each pinned in an environment of its own under `.peers/`."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]
HOME = ROOT / ".peers"

#: What pip is asked for.
PEERS = {
    "mosec": ["mosec==0.9.8"],
    "mlserver": [
        "mlserver==1.7.1",
        "uvloop==0.21.0",  # its worker processes do not start on later ones
        # Left to itself, pip finds no set of these that agree with each other.
        "opentelemetry-sdk==1.38.0",
        "opentelemetry-exporter-otlp-proto-grpc==1.38.0",
        "opentelemetry-instrumentation-fastapi==0.59b0",
        "opentelemetry-instrumentation-grpc==0.59b0",
    ],
    "litserve": ["litserve==0.2.19"],
    # Its requirements would bring a second torch, and its other needs are for training.
    "compressai": ["--no-deps", "compressai==1.2.8", "einops==0.8.1", "pytorch-msssim==1.0.0"],
}


def python_of(peer: str) -> Path:
    """The environment's interpreter, installed on first use and whenever its pins change.

    It finds this environment's packages after its own, so both sides run the same torch and ONNX Runtime.
    """
    home = HOME / peer
    python, stamp, ours = home / "bin/python", home / "installed", sysconfig.get_path("purelib")
    wanted = " ".join([*PEERS[peer], ours, sys.version])
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing {peer} in {home}", file=sys.stderr)
        venv.create(home, clear=True, symlinks=True, with_pip=True)
        subprocess.run(
            [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *PEERS[peer]],
            stdout=sys.stderr,
            check=True,
        )
        own = Path(sysconfig.get_path("purelib", vars={"base": str(home)}))
        (own / "shared.pth").write_text(f"import site; site.addsitedir({ours!r})\n")
        stamp.write_text(wanted)
    return python
