"""Measuring a trained model on other rows."""

from collections.abc import Iterable

import numpy as np

from yoto_engine.dataset.rows import Rows
from yoto_engine.dataset.splits import FEWEST_ROWS, blocks
from yoto_engine.dataset.table import Table
from yoto_engine.evaluation.front import measure_front
from yoto_engine.export.bundle import restore
from yoto_engine.jobs.tune import tune as tune
from yoto_engine.jobs.warm_start.origins import Ancestor
from yoto_engine.jobs.warm_start.seen import Seen
from yoto_engine.nn.devices import choose_device
from yoto_spec.datasets import MOST_COUNTED
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.model.fronts import Front
from yoto_spec.model.manifest import Bundle


def evaluate(
    bundle: Bundle, data: Table, by: str | None, histories: Iterable[list[Ancestor]] = ()
) -> dict[str, Front]:
    """The front on a dataset, under the key `""`, and on each value of the column `by` that has rows enough.

    Rows that trained or validated any job in `histories` (the model's own, and a rival's) are left out.
    """
    spec = bundle.manifest.spec
    rows = _unseen(data, histories)
    groups = {"": rows}
    if by is not None:
        column = data.profile.column(by, "by")
        if column.type == "image" or column.distinct > MOST_COUNTED:
            raise InvalidInput(
                f"by: {quote(by)} has too many values; choose a column with at most {MOST_COUNTED}"
            )
        codes, labels = rows.labels(by)
        slices = {str(label): rows[codes == code] for code, label in enumerate(labels)}
        groups |= {label: part for label, part in slices.items() if len(part) >= FEWEST_ROWS}
    task = restore(bundle).to(choose_device("auto"))
    return {
        label: measure_front(task, task.examples(part), blocks(spec.split, part), whole=not label)
        for label, part in groups.items()
    }


def _unseen(data: Table, histories: Iterable[list[Ancestor]]) -> Rows:
    seen = np.zeros(data.rows, dtype=bool)
    for history in histories:
        seen |= ~Seen(history).is_new(data)
    if (left := np.count_nonzero(~seen)) < FEWEST_ROWS:
        raise InvalidInput(
            f"dataset: {left} of its rows played no part in training, and measuring takes {FEWEST_ROWS}; "
            "use a newer one"
        )
    return Rows.all(data)[~seen]
