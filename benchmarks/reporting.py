"""What the benchmarks share: their command line and their Markdown tables."""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path


def command_line(description: str | None, **numbers: int) -> argparse.ArgumentParser:
    """The folder of public data sets, and an option for each of `numbers`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    for name, default in numbers.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, default=default)
    return parser


def arguments(description: str | None, **numbers: int) -> argparse.Namespace:
    return command_line(description, **numbers).parse_args()


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Each row is printed as soon as it is measured."""
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|", flush=True)
    for row in rows:
        print(
            "| " + " | ".join(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row) + " |",
            flush=True,
        )
