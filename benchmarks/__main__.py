"""The speed benchmarks in turn, each in a process of its own. One that fails does not stop the others."""

import subprocess
import sys

from benchmarks.environments import ROOT
from benchmarks.reporting import command_line

BENCHMARKS = ["serving", "codec_speed", "training_steps", "breadth"]


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=BENCHMARKS)
    options = parser.parse_args()

    failed = []
    for name in options.only:
        print(f"\n## {name}", flush=True)
        command = [sys.executable, "-m", f"benchmarks.{name}", str(options.data.resolve())]
        if subprocess.run(command, cwd=ROOT).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
