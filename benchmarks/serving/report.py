"""The figures as Markdown."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from benchmarks.reporting import print_table
from benchmarks.serving.load import Figures
from benchmarks.serving.sections import Section

Rounds = Mapping[str, Sequence[Figures]]


def print_figures(rounds: Rounds) -> None:
    def row(name: str) -> list[str]:
        rate, *latencies, server, load, memory = np.median(rounds[name], axis=0)
        cost = np.median([each.server_cpu / each.rate for each in rounds[name]]) * 1e6
        times = [f"{each:.3f}" for each in latencies]
        return [
            name,
            f"{rate:,.0f}",
            *times,
            f"{cost:,.0f}",
            f"{server:.0%}",
            f"{load:.0%}",
            f"{memory:,.0f}",
        ]

    header = [
        "case",
        "calls a second",
        "median ms",
        "99th percentile ms",
        "longest ms",
        "server µs a call",
        "server CPU",
        "load CPU",
        "server MB",
    ]
    print_table(header, map(row, rounds))


def print_ratios(results: Sequence[tuple[Section, Rounds]]) -> None:
    rows = [row for section, rounds in results for row in _ratios(section, rounds)]
    print_table(["section", "case", "against", "times as fast", "by round"], rows)


def print_memory(results: Sequence[tuple[Section, Rounds]]) -> None:
    sizes = [
        figures.memory
        for section, rounds in results
        for case in section.cases
        if case.server.program == "yoto" and case.server.model != "heavy"
        for figures in rounds[case.name]
    ]
    if sizes:
        print(f"\nA replica with one small model held at most {max(sizes):.0f} MB.")


def _ratios(section: Section, rounds: Rounds) -> Iterator[list[str]]:
    speeds = {
        name: np.array([1 / each.latency if section.callers == 1 else each.rate for each in figures])
        for name, figures in rounds.items()
    }
    for each in section.comparisons:
        rival = max((case.name for case in each.rivals), key=lambda name: np.median(speeds[name]))
        own, theirs = speeds[each.case.name], speeds[rival]
        ratio, by_round = np.median(own) / np.median(theirs), own / theirs
        spread = f"{by_round.min():.2f} to {by_round.max():.2f}"
        yield [section.name, each.case.name, rival, f"{ratio:.2f}×", spread]
