"""The figures as Markdown."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from benchmarks.reporting import print_table, verdict
from benchmarks.serving.load import Figures
from benchmarks.serving.sections import Section

Rounds = Mapping[str, Sequence[Figures]]

_MOST_MEGABYTES = 600


def print_figures(rounds: Rounds) -> None:
    def row(name: str) -> list[str]:
        rate, latency, server, load, memory = np.median(rounds[name], axis=0)
        cost = np.median([each.server_cpu / each.rate for each in rounds[name]]) * 1e6
        return [name, *f"{rate:,.0f} {latency:.3f} {cost:,.0f} {server:.0%} {load:.0%} {memory:,.0f}".split()]

    header = [
        "case",
        "calls a second",
        "median ms",
        "server µs a call",
        "server CPU",
        "load CPU",
        "server MB",
    ]
    print_table(header, map(row, rounds))


def print_ratios(results: Sequence[tuple[Section, Rounds]]) -> None:
    rows = [row for section, rounds in results for row in _ratios(section, rounds)]
    print_table(["section", "case", "against", "times as fast", "by round", "target", ""], rows)


def print_memory(results: Sequence[tuple[Section, Rounds]]) -> None:
    sizes = [
        figures.memory
        for section, rounds in results
        for case in section.cases
        if case.server.program == "yoto" and case.server.model != "heavy"
        for figures in rounds[case.name]
    ]
    if sizes:
        print(f"\nA replica with one small model held at most {max(sizes):.0f} MB.", end=" ")
        print(f"Target {_MOST_MEGABYTES} MB: {'met' if max(sizes) < _MOST_MEGABYTES else '**missed**'}.")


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
        target = f"{each.target:g}×" if each.target else ""
        yield [
            section.name,
            each.case.name,
            rival,
            f"{ratio:.2f}×",
            spread,
            target,
            verdict(ratio, each.target),
        ]
