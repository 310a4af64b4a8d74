"""A conditioned network and the user's step, as the training loop and the front see them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from yoto_engine.evaluation.front import measure_front
from yoto_engine.evaluation.scoring import chunks
from yoto_engine.jobs.fit.data import Loaded
from yoto_engine.jobs.fit.probe import StepTraits
from yoto_engine.jobs.fit.steps import Step
from yoto_engine.nn.conditioning import Conditioned
from yoto_engine.nn.weights import Weights
from yoto_engine.task.metrics import Scores, Statistic, mean, share
from yoto_engine.task.trainable import WHOLE_BATCH, Batched, Defaults, Trainable, count_rows
from yoto_engine.tasks.custom.objective import metric_statistic
from yoto_spec.errors import InvalidInput
from yoto_spec.job.weights import Term, WeightSpace
from yoto_spec.model.fronts import Front

#: The batch size for a dataset, unless the user gives one.
BATCH_SIZE = 64
_MOST_BLOCKS = 500


class StepTask(Trainable):
    def __init__(
        self, network: Conditioned, step: Step, traits: StepTraits, fixed: Mapping[str, float] | None = None
    ):
        """With `fixed` weights it is an ordinary network, which trains and runs at that one λ."""
        space = network.space
        if fixed is not None:
            space = WeightSpace(terms={term: Term(weight=weight) for term, weight in fixed.items()})
        super().__init__(space)
        self.network, self.step, self.traits, self.fixed = network, step, traits, fixed
        self.outside = nn.ParameterList(traits.outside.trained)
        if traits.shared_because:
            self.rows_per_draw = WHOLE_BATCH

    def defaults(self, rows: int) -> Defaults:
        return Defaults(steps=min(max(rows // 4, 1000), 5000), batch_size=BATCH_SIZE, opening=(0.0, 0.2))

    def losses(self, batch: Loaded, weights: Weights) -> dict[str, Tensor]:
        with self.running(weights):
            values = self.step.losses(self.network, batch.content)
        return {term: self._per_example(term, values, batch) for term in self.space.terms}

    def scores(self, batch: Loaded, weights: Weights) -> Scores:
        with self.running(weights):
            losses, metrics = self.step.losses_and_metrics(self.network, batch.content)
        values, terms = losses | metrics, self.space.terms
        return Scores(
            {term: self._statistic(term, values, batch) for term in terms},
            {name: self._statistic(name, values, batch) for name in values if name not in terms},
        )

    def _statistic(self, name: str, values: Mapping[str, Tensor], batch: Loaded) -> Statistic:
        """A vector is measured by the mean of its entries in all batches, however many each batch has."""
        each = self._per_example(name, values, batch).detach()
        value = values[name]
        if not value.ndim:
            return metric_statistic(each)
        counts = torch.full((len(each),), value.numel() / len(each), device=each.device)
        return share(each, counts) if value.dtype == torch.bool else mean(each.float(), counts)

    @contextmanager
    def running(self, weights: Weights) -> Iterator[None]:
        """Set up all that the step needs in order to run at these weights."""
        if self.fixed is not None:
            weights = Weights.repeat(self.network.space, self.fixed, 1, self.device)
        elif self.traits.shared_because:
            weights = replace(weights, uniform=True)
        modes = nullcontext() if self.training else self.traits.outside.evaluating()
        gradients = torch.enable_grad() if self.traits.needs_gradients else nullcontext()
        with modes, gradients, self.traits.outside.keeping_statistics(), self.network.at(weights):
            yield

    def _per_example(self, name: str, values: Mapping[str, Tensor], batch: Loaded) -> Tensor:
        """Each example counts the value of its batch, if there is no other."""
        rows = len(batch.rows)
        if name not in values:
            raise InvalidInput(f"the step returned no {name} for one batch; return the same terms for all")
        value = values[name].to(batch.rows.device)
        # A selection may have held every example when the step was probed.
        is_selection = value.ndim == 1 and len(value) != rows and self.traits.shared_because
        if name in self.traits.batch_level or is_selection:
            return (value.float().sum() / max(value.numel(), 1)).expand(rows)
        if value.numel() != rows:
            raise InvalidInput(
                f"the step gave {name} one value per example at first, and now the shape {list(value.shape)} "
                f"for {rows} examples; keep to one of the two, as with loss * mask for loss[mask]"
            )
        return value.reshape(rows)

    def front(self, examples: Batched, grid: list[dict[str, float]] | None = None) -> Front:
        """Measure a front. If any value belongs to a whole batch, errors come from resampling batches."""
        if self.traits.batch_level:
            sizes = [count_rows(batch) for batch in examples.batches]
            units = np.repeat(np.arange(len(sizes)), sizes)
        else:
            units = np.arange(count_rows(examples))
        return measure_front(self, examples, units % _MOST_BLOCKS, grid)

    @torch.no_grad()
    def check_finite(self, examples: Batched) -> None:
        self.eval()
        for _, batch in chunks(examples, BATCH_SIZE, self.device):
            weights = Weights.repeat(self.space, self.space.middle, count_rows(batch), self.device)
            for term, loss in self.losses(batch, weights).items():
                if not loss.isfinite().all():
                    raise InvalidInput(
                        f"the loss {term} is not finite on the held-out examples; look for NaN in the data, "
                        "for a log of zero or a division by it in the loss, and for a mean of no examples: "
                        "return loss[mask] in place of loss[mask].mean()"
                    )
