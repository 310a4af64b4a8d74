"""What predictions return, and their form as a data frame."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

#: Called with the rows that have been scored, and the rows in all.
Progress = Callable[[int, int], None]


class InputWarning(UserWarning):
    """The server answered, but the inputs look like a mistake."""


def warn_about(notes: Sequence[str]) -> None:
    for note in notes:
        warnings.warn(note, InputWarning, stacklevel=4)


class AsFrame:
    """Gives a result `to_pandas`, `to_polars` and `to_arrow`.

    The columns are named as `yoto predict` names them: `predicted_churn`, `churn_probability[yes]`. A sweep
    has the rows of each λ in turn, and a column such as `weight[missed]` for each term.
    """

    __slots__ = ()

    def to_pandas(self) -> Any:
        """If the inputs were a pandas frame, the result has its index, so that the two can be joined."""
        columns, index = self._table()
        frame = _frame(columns, "pandas")
        if index is not None and len(index):
            frame.index = index.append([index] * (len(frame) // len(index) - 1))
        return frame

    def to_polars(self) -> Any:
        return _frame(self._table()[0], "polars")

    def to_arrow(self) -> Any:
        return _frame(self._table()[0], "pyarrow")

    def _table(self) -> tuple[dict[str, Any], Any]:
        """The columns, and the pandas index of the inputs if they had one."""
        raise NotImplementedError


@dataclass(slots=True)
class Prediction(AsFrame):
    model: str
    #: The version and the weights that really gave the outputs.
    version: int
    weights: dict[str, Any]
    #: One value for each row: an array, or a list of class names or of files.
    outputs: dict[str, Any]
    #: For each input that had any, how many values were blank, were categories new to the model, and were
    #: outside the range that training saw.
    blanks: dict[str, int]
    unseen: dict[str, int]
    outside: dict[str, int] = field(default_factory=dict)
    #: For each output of probabilities, the classes that it runs over.
    classes: dict[str, list[str]] = field(default_factory=dict)
    #: Warnings about the inputs. Each is also issued as an `InputWarning`.
    notes: list[str] = field(default_factory=list)
    #: The index of the pandas frame that was sent.
    index: Any = field(default=None, repr=False, compare=False)

    def _table(self) -> tuple[dict[str, Any], Any]:
        return output_columns(self.outputs, self.classes), self.index


class Predictions(list[Prediction], AsFrame):
    """The result of a sweep: a prediction for each λ."""

    def _table(self) -> tuple[dict[str, Any], Any]:
        return sweep_columns(self, self[0].classes), self[0].index


def output_columns(outputs: Mapping[str, Any], classes: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """Outputs as flat columns. A row of numbers, such as probabilities, gets a column for each."""
    import numpy as np

    columns: dict[str, Any] = {}
    for name, values in outputs.items():
        if np.ndim(values[0]) == 1 and (isinstance(values, np.ndarray) or len(set(map(len, values))) == 1):
            matrix = np.asarray(values)
            for at, label in enumerate(classes.get(name) or range(matrix.shape[1])):
                columns[f"{name}[{label}]"] = matrix[:, at]
        else:
            columns[f"predicted_{name}"] = list(values) if getattr(values, "ndim", 1) > 1 else values
    return columns


def sweep_columns(points: Sequence[Any], classes: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """The outputs of all points end to end, after a column for each term's weight."""
    import numpy as np

    parts = [output_columns(point.outputs, classes) for point in points]
    rows = len(next(iter(parts[0].values())))
    weights = {
        f"weight[{term}]": np.repeat([point.weights[term] for point in points], rows)
        for term in points[0].weights
    }
    return weights | {name: join([part[name] for part in parts]) for name in parts[0]}


def join(parts: Sequence[Any]) -> Any:
    """Arrays or lists end to end. Arrays whose rows differ in shape become a list of rows."""
    import numpy as np

    if all(isinstance(part, np.ndarray) and part.shape[1:] == parts[0].shape[1:] for part in parts):
        return np.concatenate(parts)
    return [row for part in parts for row in part]


def _frame(columns: dict[str, Any], library: Any) -> Any:
    import narwhals

    return narwhals.from_dict(columns, backend=library).to_native()
