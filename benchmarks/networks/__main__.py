"""One conditioned model beside a sweep of fixed ones, on networks that were written without λ in mind.

A gap is how far a model's weighted test loss lies above that of the fixed model for the same λ. Each cell has
the mean and the worst over the corners of the ranges and their middle. All models of a seed share a start and
use Adam, at whichever of the problem's rates validates best. The interpolation mixes the parameters of the
fixed models at two opposite corners, which together took as many steps as the longer conditioned run.

`--measure rates` compares, on the conditioned model, the default rate with others and with Muon.
`--measure serving` times the conditioned network beside the plain one.
"""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import torch

from benchmarks.networks.contest import Contest
from benchmarks.networks.problems import PROBLEMS, Problem
from benchmarks.networks.serving_cost import COLUMNS, serving_cost
from benchmarks.reporting import command_line, print_table


def gaps(problem: Problem, seed: int) -> list[object]:
    contest = Contest(problem, seed)
    fixed = [contest.tuned(point, problem.steps).model for point in contest.points]
    baseline = [
        contest.test_loss(model.network, point) for model, point in zip(fixed, contest.points, strict=True)
    ]
    equal = contest.tuned(problem.ranges, problem.steps)
    twice = contest.fit(problem.ranges, 2 * problem.steps, lr=equal.lr)

    def cell(losses: list[float]) -> str:
        shares = [loss / least - 1 for loss, least in zip(losses, baseline, strict=True)]
        return f"{fmean(shares):+.1%}, {max(shares):+.1%}"

    conditioned = (
        [contest.test_loss(run.model.network, point) for point in contest.points] for run in (twice, equal)
    )
    return [seed, *map(cell, conditioned), cell(contest.interpolated(fixed[0], fixed[-1]))]


RIVALS = {"rate 0.002": {"lr": 0.002}, "lr: auto": {"lr": "auto"}, "Muon": {"optimizer": {"kind": "muon"}}}


def rates(problem: Problem, seed: int) -> Iterator[object]:
    """Each rival's test loss above the default's, averaged over λ, and its CPU time as a multiple."""
    contest = Contest(problem, seed)
    default = contest.fit(problem.ranges, problem.steps)
    baseline = [contest.test_loss(default.model.network, point) for point in contest.points]
    yield seed
    for name, settings in RIVALS.items():
        # The lower rate gets twice the steps, to show whether the default saves half of the time.
        run = contest.fit(problem.ranges, problem.steps * (2 if name == "rate 0.002" else 1), **settings)
        losses = [contest.test_loss(run.model.network, point) for point in contest.points]
        above = fmean(loss / least - 1 for loss, least in zip(losses, baseline, strict=True))
        yield f"{above:+.1%} in {run.cpu_seconds / default.cpu_seconds:.1f}×"


def problems(data: Path, names: list[str]) -> Iterator[tuple[str, Problem]]:
    for name in names:
        torch.manual_seed(0)
        yield name, PROBLEMS[name](data)


MEASURES = {
    "gaps": (gaps, ["twice the steps", "equal steps", "interpolation"]),
    "rates": (rates, list(RIVALS)),
    "serving": (serving_cost, COLUMNS),
}

if __name__ == "__main__":
    parser = command_line(__doc__, seeds=2)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--measure", choices=MEASURES, default="gaps")
    options = parser.parse_args()
    torch.set_num_threads(1)
    compare, columns = MEASURES[options.measure]
    print_table(
        ["problem", "seed", *columns],
        (
            [name, *compare(problem, seed)]
            for name, problem in problems(options.data, options.problems)
            for seed in range(options.seeds)
        ),
    )
