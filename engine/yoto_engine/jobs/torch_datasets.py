"""Torch datasets as examples for the training loop."""

import mmap
from collections.abc import Iterable, Iterator, Mapping, Sized
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import TreeSpec, tree_flatten, tree_unflatten
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset, default_collate

from yoto_engine.dataset.rows import Rows
from yoto_engine.dataset.splits import blocks, check_split, split_rows
from yoto_engine.dataset.table import Table
from yoto_engine.formats.ports import Array
from yoto_engine.task.protocol import Batch
from yoto_engine.training.batches import Shuffler, Stream
from yoto_spec.datasets import Profile
from yoto_spec.errors import InvalidInput
from yoto_spec.job.spec import Split
from yoto_spec.schema import parse

_ROWS_PER_READ = 32
# Plain tensors of up to this many bytes are copied once, to stay on the device.
_MOST_COPIED = 2**31
_ITEMS = (
    "each item must be (input, target) or an input alone, made of tensors, arrays and numbers; "
    "put several inputs or targets in a tuple or a dict, and turn pictures and text into tensors"
)


class Source:
    """Some rows of a dataset whose items are `(input, target)` or an input alone: tensors, or nests."""

    def __init__(self, dataset: Any, name: str, rows: Array | None = None):
        if isinstance(dataset, IterableDataset) or not (
            isinstance(dataset, Sized) and hasattr(dataset, "__getitem__")
        ):
            raise InvalidInput(
                f"{name}: a {type(dataset).__name__} cannot be shuffled and split; "
                "give a Dataset with __len__ and __getitem__"
            )
        self.rows = np.arange(len(dataset)) if rows is None else rows
        while type(dataset) is Subset:
            self.rows, dataset = np.asarray(dataset.indices)[self.rows], dataset.dataset
        if not len(self.rows):
            raise InvalidInput(f"{name}: it is empty; give it some examples")
        self.dataset, self.name, self._first = dataset, name, dataset[int(self.rows[0])]

    def layout(self) -> TreeSpec:
        """How a batch's tensors make up the input and the target."""
        try:
            return self._flatten(default_collate([self._first]))[1]
        except TypeError:
            raise InvalidInput(f"{self.name}: {_ITEMS}") from None

    def streamed(self, workers: int, size: int, seed: int) -> Batch | Stream:
        """Read afresh at every step, so that augmentation varies and the dataset need not fit in memory."""
        if self._is_tensors and len(self.rows) * sum(each.nbytes for each in self._first) <= _MOST_COPIED:
            return next(self._read([torch.arange(len(self.rows))], workers))
        return Stream(lambda: self._read(Shuffler(len(self.rows), size, seed, torch.device("cpu")), workers))

    def stored(self, workers: int) -> Batch:
        """Read once, so that every λ is measured on the same examples."""
        order = torch.arange(len(self.rows)).split(_ROWS_PER_READ)
        stored: dict[str, Tensor] = {}
        for rows, batch in zip(order, self._read(order, workers), strict=True):
            stored = stored or {name: _on_disk(len(self.rows), tensor) for name, tensor in batch.items()}
            for name, tensor in batch.items():
                stored[name][rows] = tensor
        return stored

    @property
    def _is_tensors(self) -> bool:
        return type(self.dataset) is TensorDataset  # a subclass may well augment

    def _read(self, order: Iterable[Tensor], workers: int) -> Iterator[Batch]:
        rows = (self.rows[each.numpy()].tolist() for each in order)
        # Its own generator, so that the way a dataset is read does not change which λ are drawn.
        seeds = torch.Generator().manual_seed(torch.initial_seed())
        batches = (
            map(self.dataset.__getitem__, rows)
            if self._is_tensors
            else DataLoader(self.dataset, batch_sampler=rows, num_workers=workers, generator=seeds)
        )
        return (self._flatten(batch)[0] for batch in batches)

    def _flatten(self, batch: Any) -> tuple[Batch, TreeSpec]:
        parts = list(batch) if isinstance(batch, list | tuple) else [batch]
        leaves, layout = tree_flatten(parts)
        if len(parts) > 2 or not all(isinstance(leaf, Tensor) for leaf in leaves):
            raise InvalidInput(f"{self.name}: {_ITEMS}")
        return {str(place): leaf.detach().cpu() for place, leaf in enumerate(leaves)}, layout


def _on_disk(rows: int, like: Tensor) -> Tensor:
    """Room for `rows` of a batch's rows, in a nameless file that the system pages in and out."""
    with TemporaryFile() as file:
        file.truncate(size := rows * like[0].nbytes)
        return torch.frombuffer(mmap.mmap(file.fileno(), size), dtype=like.dtype).view(rows, *like.shape[1:])


def unflatten(batch: Batch, layout: TreeSpec) -> tuple[Any, Any]:
    """The input and the target. An input alone is its own target."""
    parts = tree_unflatten(list(batch.values()), layout)
    return parts[0], parts[-1]


def split(
    train: Any, held_out: Mapping[str, Any], seed: int, most: tuple[int, int]
) -> tuple[list[Source], Array]:
    """The training, validation and test rows, as a job would split them, and the blocks of the test rows.

    Each of `held_out` is a dataset, a share or `None`.
    """
    others = {
        part: Source(each, part)
        for part, each in held_out.items()
        if not isinstance(each, float | int | None)
    }
    rule, whole = parse(Split, {**held_out, **{part: part for part in others}}), Source(train, "train")
    tables = {part: _blank_table(source) for part, source in others.items()}
    check_split(rule, _blank_table(whole).profile)
    parts = split_rows(rule, Rows.all(_blank_table(whole)), tables, None, seed, most)
    sources = [others.get(part) or Source(train, "train", rows.index) for part, rows in vars(parts).items()]
    return sources, blocks(rule, parts.test)


def _blank_table(source: Source) -> Table:
    """A random split reads no column."""
    return Table(Path(), Profile(rows=len(source.rows), columns=[]))
