"""What every task's config does: it checks itself against a dataset's profile, and names its loss terms."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from yoto_spec.datasets import Column, Profile
from yoto_spec.errors import InvalidInput
from yoto_spec.job.weights import Range, Term, WeightSpace
from yoto_spec.schema import Spec

Width = Annotated[int, Field(ge=1, le=65_536)]
Side = Annotated[int, Field(ge=8, le=2048)]

MOST_CLASSES = 10_000


class TaskConfig(Spec):
    kind: str

    def terms(self, data: Profile) -> dict[str, Term]:
        """The loss terms with their default weights; `InvalidInput` if the data does not suit the task."""
        raise NotImplementedError

    def check(self, space: WeightSpace, datasets: Mapping[str, Profile]) -> None:
        """Raise `InvalidInput` if the job's weights, or the task's other datasets, do not suit it."""

    def first_edition_weights(self) -> dict[str, Range]:
        """The default ranges of a job of edition 1, where they differ from those of `terms`."""
        return {}

    def can_have_members(self, data: Profile) -> bool:
        """Whether the task can train several networks at once, each without another fold of the rows."""
        return False

    def predicted(self) -> list[str]:
        """The columns of which a row needs at least one."""
        return []

    def labelled(self, data: Profile) -> list[str]:
        """The columns of classes or groups. A random split keeps the first one's in proportion."""
        return []

    def columns(self, data: Profile) -> list[Column]:
        """The columns that training reads, which a separate validation or test set needs too."""
        return data.columns

    @property
    def datasets(self) -> dict[str, str]:
        """Other datasets that the task reads, by their place here: `{"styles.wave": "the-wave"}`."""
        return {}

    def fewest_parameters(self, data: Profile) -> int:
        """A lower bound on the network's size, so that an absurd one is refused before it is built."""
        return 0


def picture_column(data: Profile, kind: str) -> Column:
    for column in data.columns:
        if column.type == "image":
            return column
    raise InvalidInput(f"dataset: the task {kind} needs pictures; upload an archive of images or an .npz")
