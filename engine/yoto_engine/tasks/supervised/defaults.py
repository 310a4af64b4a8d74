"""How a supervised model is trained unless the job says otherwise.

Predicting a number's mean or median gains from fitting fine detail, and gets Muon, fast embeddings and a
long run. Classes and quantiles say less about each row, and get a shorter run. On a small table they get Adam
and slow embeddings, and so do gaps and forecasts.
"""

import math
from dataclasses import replace

from yoto_engine.task.trainable import Defaults
from yoto_engine.tasks.supervised.blueprint import FEW_ROWS, Blueprint
from yoto_engine.tasks.supervised.targets import are_classes
from yoto_spec.job.objectives import L2
from yoto_spec.job.optimizers import MuonConfig
from yoto_spec.job.weights import WeightSpace

_NUMBERS = "features.numbers"
_MUON = MuonConfig(betas=(0.9, 0.95), iterations=3)


def training_defaults(blueprint: Blueprint, space: WeightSpace, rows: int, rows_per_draw: int) -> Defaults:
    if any(port.type == "image" for port in blueprint.inputs):
        return Defaults(steps=min(max(rows // 8, 300), 4000), batch_size=max(64, rows_per_draw), patience=5)
    defaults = _for_one_network(rows, rows_per_draw)
    if blueprint.edition > 1 and (blueprint.members > 1 or blueprint.config.has_gap):
        defaults = _for_narrow_networks(defaults, blueprint, rows)
    elif blueprint.edition > 1 and _suits_muon(blueprint, widest=min(defaults.batch_size, 256)):
        defaults = replace(defaults, optimizer=_MUON)
    if blueprint.edition > 1 and blueprint.config.has_gap:
        # A step sees a single λ, so each further range takes as many steps again.
        defaults = replace(defaults, steps=defaults.steps * max(len(space.ranges), 1))
    if blueprint.words:
        defaults = replace(defaults, chunk=2048)
    l2 = [term for term, each in blueprint.config.objectives.items() if isinstance(each, L2)]
    if l2:
        # With little regularising the training loss nears zero, and balancing would favour memorising.
        defaults = replace(defaults, weight_decay=0, balancing=0, lr_scales={})
    if blueprint.edition > 1 and any(term in space.ranges for term in l2):
        # The weak end of the range must be free to overfit, or the weight would have nothing to trade.
        defaults = replace(defaults, patience=None, keep_best=False)
    return defaults


def cell_dropout(blueprint: Blueprint) -> float:
    """The share of cells that training drops. It helps classifiers, the more so the fewer rows they have."""
    if blueprint.edition == 1 or not are_classes(blueprint.targets):
        return 0
    # With few inputs, no other can stand in for one that is dropped.
    return min(0.15, 4.5 / blueprint.rows**0.5, 0.03 * max(len(blueprint.inputs) - 5, 0))


def _for_one_network(rows: int, rows_per_draw: int) -> Defaults:
    batch_size = _power_of_two(min(max(2 * rows**0.5, 32), 4096))
    # A gap may need larger batches, and then fewer of them.
    enlarged = max(batch_size, rows_per_draw)
    validations = 40 if enlarged == batch_size else 20
    return Defaults(
        steps=int(min(max(16 * rows**0.5 * batch_size / enlarged, 800), 12_000)),
        batch_size=enlarged,
        lr=1e-2 if rows < 10_000 else 5e-3,
        weight_decay=0.1,
        average_over=0.05,
        patience=validations // 4,
        validations=validations,
        front_points=41,
        chunk=8192,
    )


def _for_narrow_networks(single: Defaults, blueprint: Blueprint, rows: int) -> Defaults:
    # The more rows there are, the faster a single knot may move.
    detail = min(max(rows / 400, 1), 20)
    # With a gap a step sees a single λ, which makes both the steps and the validation loss noisy.
    has_gap = blueprint.config.has_gap
    gentle = replace(
        single,
        steps=max(single.steps // 2, 400) if rows > FEW_ROWS else 300,
        lr=5e-3 if has_gap else 1e-2,
        weight_decay=min(max(500 / rows, 0.1), 1),
        patience=10 if has_gap else 5,
        validations=20,
        lr_scales={f"{_NUMBERS}.table": min(detail, 3)},
    )
    if not blueprint.is_cross_fitted or has_gap:
        return gentle
    optimizer = _MUON if _suits_muon(blueprint, widest=128) else gentle.optimizer
    if all(head.width == 1 for head in blueprint.heads()):
        return replace(
            single,
            optimizer=optimizer,
            steps=int(max(14 * rows**0.5, 1200)) if rows > FEW_ROWS else 1500,
            batch_size=2 * _power_of_two(max(1.2 * rows**0.5, 32)),
            lr=2 * single.lr,
            patience=12,
            validations=30,
            lr_scales=_fast_embeddings(detail, knots=detail**1.35),
        )
    if rows > FEW_ROWS:
        return replace(
            gentle,
            optimizer=optimizer,
            lr=1.5e-2,
            average_over=0.2,
            lr_scales=_fast_embeddings(detail, detail),
        )
    return gentle


def _suits_muon(blueprint: Blueprint, widest: int) -> bool:
    """Muon's cost grows with the cube of a layer's width, so it wins by the clock only on narrow ones."""
    return max(blueprint.hidden_widths, default=0) <= widest


def _fast_embeddings(detail: float, knots: float) -> dict[str, float]:
    return {
        f"{_NUMBERS}.table": knots,
        f"{_NUMBERS}.rises": 3,
        f"{_NUMBERS}.waves.frequencies": min(detail, 10),
    }


def _power_of_two(number: float) -> int:
    return 1 << round(math.log2(number))
