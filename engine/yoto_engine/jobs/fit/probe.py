"""Finding out what a user's step returns, by running it a few times on one batch."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from yoto_engine.evaluation.scoring import same_noise
from yoto_engine.jobs.fit.data import Loaded
from yoto_engine.jobs.fit.outside import Outside, find_outside, keeping_all_statistics
from yoto_engine.jobs.fit.steps import Step
from yoto_engine.nn.conditioning import Conditioned
from yoto_engine.nn.layouts import MixedWeightsError
from yoto_engine.nn.weights import Weights
from yoto_spec.errors import InvalidInput

# With fewer examples, the network cannot tell along which axis each layer keeps them.
_FEWEST_FOR_OWN_WEIGHTS = 3
# An example's loss depends on the others' λ if it moves by this share of what theirs do.
_COUPLING = 1e-3
_ROUNDING = 1e-5


@dataclass(frozen=True)
class StepTraits:
    #: The names of the values that are no terms.
    metrics: tuple[str, ...]
    #: The values that exist only for a whole batch: its mean, say, or a contrastive loss.
    batch_level: frozenset[str]
    #: Why all examples of a batch must share one λ, if they must.
    shared_because: str | None
    #: The step differentiates something itself, so it needs autograd even to be measured.
    needs_gradients: bool
    outside: Outside


def find_terms(network: Conditioned, step: Step, batch: Loaded, weighted: Collection[str]) -> list[str]:
    """List the step's terms: what it returns with a gradient. Each of `weighted` that it returns must."""
    with torch.enable_grad(), keeping_all_statistics(), network.at({}):
        values = step.losses(network.eval(), batch.content)
    is_frozen = not any(each.requires_grad for each in network.parameters())
    terms = [
        name
        for name, each in values.items()
        if each.requires_grad or (is_frozen and each.is_floating_point())
    ]
    for name in values:
        if name not in terms and (name in weighted or name in step.terms or not terms):
            raise InvalidInput(
                f"the loss {name} has no gradient, so its weight would do nothing; "
                "compute it from the output with torch, or make it a metric"
            )
    return terms


def probe_step(network: Conditioned, step: Step, batch: Loaded) -> StepTraits:
    """Check a step's values, and find how they must be trained and measured."""
    rows, space = len(batch.rows), network.space
    device = next(network.parameters()).device
    network.eval()

    def run(positions: Tensor) -> dict[str, Tensor]:
        """The step's values at one position in all ranges for each example, or at one for all."""
        matrix = positions[:, None].expand(-1, len(space.ranges)).clone()
        matrix[:, 1::2] *= -0.5  # so that two weights cannot cancel
        weights = Weights.at(space, matrix.to(device), uniform=len(positions) == 1)
        with same_noise(device), keeping_all_statistics(), network.at(weights):
            losses, metrics = step.losses_and_metrics(network, batch.content)
        return losses | metrics

    low, high = -torch.ones(1), torch.ones(1)
    with torch.enable_grad():
        outside = find_outside(network, step.module, lambda: [run(low)[term] for term in space.terms])
    try:
        with torch.no_grad(), outside.evaluating():
            run(low)
        needs_gradients = False
    except RuntimeError:
        needs_gradients = True

    with torch.set_grad_enabled(needs_gradients), outside.evaluating(), _conditioning_awake(network):
        with keeping_all_statistics(), network.at({}):
            step.check(network, batch.content)
        at_low, at_high = run(low), run(high)
        _check_shapes(at_low, space.terms, rows)
        batch_level = {name for name in at_low if _is_batch_level(at_high[name], rows, name in space.terms)}
        batch_level |= {name for name, each in at_low.items() if each.shape != (rows,)}
        reason = None
        if space.ranges:
            _check_effect([(at_low[term], at_high[term]) for term in space.terms])
        if space.ranges and rows >= _FEWEST_FOR_OWN_WEIGHTS:
            is_moved = torch.randperm(rows, generator=torch.Generator().manual_seed(0)) < rows // 2
            try:
                before, again = run(low.expand(rows)), run(low.expand(rows))
                after = run(torch.where(is_moved, high, low))
            except MixedWeightsError:
                reason = "the network's rows cannot be matched to the batch's examples"
            else:
                per_example = at_low.keys() - batch_level
                batch_level |= {
                    name
                    for name in per_example
                    if _is_coupled(before[name], again[name], after[name], is_moved)
                }
        elif space.ranges:
            reason = f"a batch has only {rows}"
    if space.ranges and (shared := [term for term in space.terms if term in batch_level]):
        reason = f"the term {shared[0]} is a value of the whole batch"
    metrics = tuple(name for name in at_low if name not in space.terms)
    return StepTraits(metrics, frozenset(batch_level), reason, needs_gradients, outside)


@contextmanager
def _conditioning_awake(network: nn.Module) -> Iterator[None]:
    """Give random values to the parameters that start at zero, since until then no λ changes anything."""
    zeros = [each.detach() for each in network.parameters() if each.requires_grad and not each.any()]
    generator = torch.Generator().manual_seed(0)
    for each in zeros:
        each.copy_(0.05 * torch.randn(each.shape, generator=generator))
    try:
        yield
    finally:
        for each in zeros:
            each.zero_()


def _check_shapes(values: Mapping[str, Tensor], terms: Collection[str], rows: int) -> None:
    for name, each in values.items():
        if each.ndim > 1:
            raise InvalidInput(
                f"the {'loss' if name in terms else 'metric'} {name} has shape {list(each.shape)} for {rows} "
                "examples, and needs one value for each or one for all; reduce the other axes, "
                "as in loss.flatten(1).mean(1)"
            )


def _check_effect(ends: list[tuple[Tensor, Tensor]]) -> None:
    is_same = all(torch.equal(low, high) for low, high in ends)
    # Losses that are all zero on this batch, as hinges can be, show nothing.
    if is_same and any(low.any() for low, _ in ends):
        raise InvalidInput(
            "no loss changes with the weights, so there would be no trade-off to choose; compute the losses "
            "from the network that the step is given, and see network.summary() for the layers that read them"
        )


def _is_batch_level(values: Tensor, rows: int, is_term: bool) -> bool:
    """Whether it is not one value per example, or is one value repeated."""
    if values.shape != (rows,) or (rows > 1 and values.stride(0) == 0):
        return True
    return is_term and rows > 1 and bool(values[0] != 0) and bool((values == values[0]).all())


def _is_coupled(before: Tensor, again: Tensor, after: Tensor, is_moved: Tensor) -> bool:
    """Whether moving some examples' λ changed the others' values, by more than a repeat of the step does."""
    if not before.shape == again.shape == after.shape == is_moved.shape:
        return True  # a selection, whose length depends on λ
    before, again, after = (each.detach().cpu().double() for each in (before, again, after))
    change = (after - before).abs()
    noise = 3 * (again - before).abs().max() + _ROUNDING * before.abs().max()
    return bool(change[~is_moved].max() > _COUPLING * change[is_moved].max() + noise)
