"""A peer at its chosen settings, and with each setting changed. No change should be clearly faster."""

from dataclasses import replace

from benchmarks.serving.cases import PEERS, RUNTIMES, peer
from benchmarks.serving.report import print_figures
from benchmarks.serving.rounds import Bench, bench_options
from benchmarks.serving.sections import CALLERS

_BATCHING = {"batch": (32, 64, 128), "wait_ms": (1, 10, 100)}
CHOICES: dict[str, dict[str, tuple[int, ...]]] = {
    "mosec": _BATCHING | {"workers": (1, 2)},
    "mlserver": _BATCHING | {"workers": (0, 1)},
    "litserve": _BATCHING | {"wait_ms": (0, 10, 100), "workers": (1, 2), "fast_queue": (False, True)},
}


def main() -> None:
    parser = bench_options(__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("model", choices=["table", "conv"])
    parser.add_argument("--runtime", choices=RUNTIMES, default="torch")
    options = parser.parse_args()

    chosen = peer(options.model, options.peer, options.runtime)
    settings = chosen.server.settings
    cases = [replace(chosen, name=str(settings))]
    cases += [
        replace(peer(options.model, options.peer, options.runtime, **{name: value}), name=f"{name} = {value}")
        for name, values in CHOICES[chosen.server.program].items()
        for value in values
        if value != settings[name]
    ]
    with Bench(options) as bench:
        print_figures(bench.run(cases, CALLERS))


if __name__ == "__main__":
    main()
