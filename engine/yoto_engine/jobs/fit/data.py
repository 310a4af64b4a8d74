"""Datasets, loaders and other iterables of batches, as the training loop and the front read them."""

import mmap
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from itertools import chain, count, islice
from tempfile import TemporaryFile
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils import data as torch_data

from yoto_engine.nn.nests import map_tensors, tensors_in
from yoto_engine.task.trainable import Batched
from yoto_engine.training.batches import Shuffler, Stream
from yoto_spec.errors import InvalidInput

# Plain tensors of up to this many bytes are copied once, to stay on the device.
_MOST_RESIDENT_BYTES = 2**31
# An iterable that yields more batches than this may never end.
_MOST_STORED_BATCHES = 50_000
# An iterable is split by copying all of it to a temporary file of at most this size.
_MOST_SPLIT_BYTES = 2**32
_ALIGNMENT = 64
# A longer tuple of tensors holds batches, as `Tensor.split` returns them.
_MOST_COLUMNS = 3


class Loaded(NamedTuple):
    """A batch in whatever form the user's step takes."""

    #: One element for each example, since nothing in `content` need say how many there are.
    rows: Tensor
    content: Any

    @classmethod
    def of(cls, rows: int, content: Any) -> Self:
        return cls(torch.zeros(rows, dtype=torch.bool), content)


class Source(ABC):
    """Where the examples of one part of the data come from."""

    name: str
    batch_size: int
    #: How many examples there are, if that is known.
    rows: int | None

    @abstractmethod
    def batches_per_epoch(self) -> int | None:
        """Count the batches of one pass, if that can be known."""

    @abstractmethod
    def first(self) -> Loaded:
        """Read one batch."""

    @abstractmethod
    def split(self, sizes: Mapping[str, Callable[[int], int]], seed: int) -> dict[str, "Source"]:
        """Hold out a part for each of `sizes`, which maps all rows to the part's. The rest is `train`."""

    @abstractmethod
    def stream(self, seed: int) -> Loaded | Stream:
        """Give the examples for training. They are read afresh, so that augmentation varies."""

    @abstractmethod
    def store(self, exact_batches: bool, at_once: int = 1) -> Batched:
        """Read the examples once, so that every λ is measured on the same ones.

        With `exact_batches`, the batches that we make are like those of training: mixed, and of full size.
        Otherwise they are `at_once` times as large.
        """


def open_source(data: Any, name: str, like: "Reader", lists_hold_items: bool, batch_axis: int = 0) -> Source:
    """Wrap what the user gave as `name`. A dataset is read by `like`, and a loader by its own settings."""
    is_short_tuple = isinstance(data, tuple) and 0 < len(data) <= _MOST_COLUMNS
    if is_short_tuple and all(isinstance(each, Tensor | np.ndarray) for each in data):
        raise InvalidInput(
            f"{name}: a tuple of arrays could be columns or batches; give TensorDataset(x, y) for inputs and "
            "targets, or a list of batches"
        )
    if isinstance(data, torch_data.IterableDataset) and lists_hold_items:
        data = torch_data.DataLoader(data, like.batch_size, **like.options)
    if _is_indexed_loader(data):
        reader = Reader.of(data)
        if type(data.batch_sampler) is torch_data.BatchSampler:
            return _Indexed(name, data.dataset, _population(data.batch_sampler.sampler), reader, data)
        return _Indexed(name, data.dataset, np.unique([*chain(*data.batch_sampler)]), reader, data)
    is_batches = isinstance(data, torch_data.IterableDataset | Mapping | Tensor) or (
        isinstance(data, list | tuple) and not lists_hold_items
    )
    if isinstance(data, Sized) and hasattr(data, "__getitem__") and not is_batches:
        return _Indexed(name, data, np.arange(len(data)), like, None)
    if not isinstance(data, Iterable) or isinstance(data, Mapping | Tensor):
        raise InvalidInput(
            f"{name}: a {type(data).__name__} has no examples to read; "
            "give a DataLoader, a Dataset or a list of batches"
        )
    return _Iterated(name, data, batch_axis)


@dataclass(frozen=True)
class Reader:
    """How a dataset's items become batches."""

    batch_size: int
    collate: Callable[[Any], Any] = torch_data.default_collate
    #: More arguments of the `DataLoader`.
    options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, loader: torch_data.DataLoader[Any]) -> Self:
        kept = ("num_workers", "timeout", "worker_init_fn", "multiprocessing_context", "prefetch_factor")
        options = {name: getattr(loader, name) for name in kept}
        options["pin_memory"] = loader.pin_memory and torch.cuda.is_available()
        assert loader.batch_sampler is not None
        size = getattr(loader.batch_sampler, "batch_size", None) or len(next(iter(loader.batch_sampler), []))
        return cls(size, loader.collate_fn, options)

    def read(self, dataset: Any, batches: Iterable[list[int]]) -> Iterator[Loaded]:
        """Read the items with these indices."""
        if _is_tensors(dataset) and self.collate is torch_data.default_collate:
            return (Loaded.of(len(rows), list(dataset[rows])) for rows in batches)
        options = dict(self.options)
        if (
            options.get("num_workers")
            and not options.get("multiprocessing_context")
            and sys.platform == "linux"
        ):
            # Python 3.14 starts workers from a fresh process, which lacks the classes of a notebook.
            options["multiprocessing_context"] = "fork"
        # With its own generator, the way a dataset is read does not change which λ are drawn.
        seeds = torch.Generator().manual_seed(torch.initial_seed())
        loader = torch_data.DataLoader(
            dataset, batch_sampler=batches, collate_fn=_Counting(self.collate), generator=seeds, **options
        )
        return (Loaded.of(rows, content) for rows, content in loader)


@dataclass(frozen=True)
class _Counting:
    """A collate function that also returns the number of items."""

    collate: Callable[[Any], Any]

    def __call__(self, items: Sequence[Any]) -> tuple[int, Any]:
        return len(items), self.collate(items)


@dataclass
class _Indexed(Source):
    """Some items of a dataset, in the order that the user's loader gives them, or else shuffled."""

    name: str
    dataset: Any
    indices: np.ndarray[Any, Any]
    reader: Reader
    loader: torch_data.DataLoader[Any] | None
    #: For a held-out part of a loader that composes its own batches: those batches.
    fixed_batches: list[list[int]] | None = None

    def __post_init__(self) -> None:
        if not len(self.indices):
            raise InvalidInput(f"{self.name}: it is empty; give it some examples")
        self.rows = len(self.indices)
        self.batch_size = min(self.reader.batch_size, self.rows)

    def batches_per_epoch(self) -> int:
        return len(self.indices) // self.batch_size if self.loader is None else len(self._epoch(0))

    def first(self) -> Loaded:
        rows = self._epoch(0)[0] if self.loader is not None else self._shuffled(0)[: self.batch_size].tolist()
        return next(replace(self.reader, options={}).read(self.dataset, [rows]))

    def split(self, sizes: Mapping[str, Callable[[int], int]], seed: int) -> dict[str, Source]:
        parts: dict[str, Source] = {}
        left = self._shuffled(seed)
        composed = self._epoch(0) if self._composes_batches else []
        untaken = (composed[index] for index in np.random.default_rng(seed).permutation(len(composed)))
        for name, size_of in sizes.items():
            size = size_of(len(self.indices))
            batches = _take_batches(untaken, size, set(left.tolist())) if composed else None
            chosen = left[:size] if batches is None else np.unique([*chain(*batches)])
            left = left[~np.isin(left, chosen)]
            parts[name] = _Indexed(name, self.dataset, np.sort(chosen), self.reader, None, batches)
        return parts | {"train": replace(self, indices=np.sort(left))}

    def stream(self, seed: int) -> Loaded | Stream:
        if self.loader is not None:
            return Stream(
                lambda: self.reader.read(self.dataset, chain.from_iterable(map(self._epoch, count())))
            )
        if _is_tensors(self.dataset):
            row_bytes = sum(each.nbytes for each in self.dataset[int(self.indices[0])])
            if len(self.indices) * row_bytes <= _MOST_RESIDENT_BYTES:
                return next(self.reader.read(self.dataset, [self.indices.tolist()]))
        shuffler = Shuffler(len(self.indices), self.batch_size, seed, torch.device("cpu"))
        return Stream(
            lambda: self.reader.read(self.dataset, (self.indices[rows.numpy()].tolist() for rows in shuffler))
        )

    def store(self, exact_batches: bool, at_once: int = 1) -> Batched:
        batches: Iterable[list[int]]
        if self.fixed_batches:
            batches = self.fixed_batches
        elif self.loader is not None:
            batches = self.loader.batch_sampler or ()
        elif exact_batches:
            batches = torch_data.BatchSampler(self._shuffled(0).tolist(), self.batch_size, drop_last=True)
        else:
            batches = torch_data.BatchSampler(
                self.indices.tolist(), at_once * self.batch_size, drop_last=False
            )
        return _on_disk(self.reader.read(self.dataset, batches), self.name)

    @property
    def _composes_batches(self) -> bool:
        """Whether the loader chooses which items go together, to match their lengths or classes, say."""
        return self.loader is not None and type(self.loader.batch_sampler) is not torch_data.BatchSampler

    def _shuffled(self, seed: int) -> np.ndarray[Any, Any]:
        return np.random.default_rng(seed).permutation(self.indices)

    def _epoch(self, epoch: int) -> list[list[int]]:
        """List the loader's batches of one epoch, without the items that are held out."""
        assert self.loader is not None
        composer: Any = self.loader.batch_sampler
        sampler = composer if self._composes_batches else composer.sampler
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(epoch)
        is_ours = np.zeros(len(self.dataset), dtype=bool)
        is_ours[self.indices] = True
        batches: Iterable[list[int]]
        if self._composes_batches:
            batches = ([int(index) for index in batch if is_ours[index]] for batch in sampler)
        else:
            ours = [int(index) for index in sampler if is_ours[index]]
            drop_last = composer.drop_last and len(ours) >= self.batch_size
            batches = torch_data.BatchSampler(ours, self.batch_size, drop_last)
        # Holding items out can leave a batch of one, on which a batch norm fails.
        kept = [batch for batch in batches if len(batch) >= min(self.batch_size, 2)]
        if not kept:
            raise InvalidInput(f"{self.name}: its sampler leaves no batch to train on; give it more examples")
        return kept


class _Iterated(Source):
    """Batches that can only be read in turn."""

    def __init__(self, name: str, iterable: Iterable[Any], batch_axis: int):
        self.name, self._iterable, self._batch_axis = name, iterable, batch_axis
        iterator = iter(iterable)
        head = list(islice(iterator, 1))
        if not head:
            raise InvalidInput(f"{name}: it is empty; give it some examples")
        if iterator is iterable:
            self._iterable = chain(head, iterator)
        self._first = self._loaded(head[0])
        self.batch_size = len(self._first.rows)
        batches = self.batches_per_epoch()
        self.rows = None if batches is None else batches * self.batch_size

    def batches_per_epoch(self) -> int | None:
        try:
            return len(self._iterable)  # type: ignore[arg-type]
        except TypeError:  # a loader has `__len__` even if its dataset does not
            return None

    def first(self) -> Loaded:
        return self._first

    def split(self, sizes: Mapping[str, Callable[[int], int]], seed: int) -> dict[str, Source]:
        # A second pass may mix the examples differently, so only a copy of one pass can be split safely.
        batches = _on_disk(self._one_pass(), self.name, _MOST_SPLIT_BYTES).batches
        rows = sum(len(batch.rows) for batch in batches)
        order = np.random.default_rng(seed).permutation(len(batches)).tolist()
        parts: dict[str, Source] = {}
        for name, size_of in sizes.items():
            taken = max(round(size_of(rows) / rows * len(batches)), 1)
            if taken >= len(order):
                raise InvalidInput(
                    f"{self.name}: it has too few batches to hold some out; give validation and test"
                )
            parts[name] = _Iterated(name, [batches[index] for index in order[:taken]], self._batch_axis)
            order = order[taken:]
        rest = [batches[index] for index in sorted(order)]
        return parts | {"train": _Iterated(self.name, rest, self._batch_axis)}

    def stream(self, seed: int) -> Stream:
        return Stream(self._epochs)

    def store(self, exact_batches: bool, at_once: int = 1) -> Batched:
        return _on_disk(self._one_pass(), self.name)

    def _one_pass(self) -> Iterator[Loaded]:
        return map(self._loaded, self._iterable)

    def _epochs(self) -> Iterator[Loaded]:
        while True:
            batches = self._one_pass()
            first = next(batches, None)
            if first is None:
                raise InvalidInput(
                    f"{self.name}: it ran out and cannot be read again; give a DataLoader or a list"
                )
            yield first
            yield from batches

    def _loaded(self, batch: Any) -> Loaded:
        if isinstance(batch, Loaded):
            return batch
        sizes = (each.shape[self._batch_axis] for each in tensors_in(batch) if each.ndim > self._batch_axis)
        return Loaded.of(next(sizes, len(batch) if isinstance(batch, list) else 1), batch)


def reader_for(data: Any, batch_size: int, workers: int) -> Reader:
    """Return the way to read datasets: as the training loader does, if `data` is one."""
    return (
        Reader.of(data) if _is_indexed_loader(data) else Reader(batch_size, options={"num_workers": workers})
    )


def _is_indexed_loader(data: object) -> bool:
    """Whether it is a loader that makes its batches in the usual way, from a finite list of indices."""
    if (
        not isinstance(data, torch_data.DataLoader)
        or type(data).__iter__ is not torch_data.DataLoader.__iter__
    ):
        return False
    if isinstance(data.dataset, torch_data.IterableDataset) or data.batch_sampler is None:
        return False
    is_plain = type(data.batch_sampler) is torch_data.BatchSampler
    sampler = data.batch_sampler.sampler if is_plain else data.batch_sampler  # type: ignore[attr-defined]
    drawn = sum(1 for _ in islice(sampler, _MOST_STORED_BATCHES + 1)) if not isinstance(sampler, Sized) else 0
    return drawn <= _MOST_STORED_BATCHES


def _is_tensors(dataset: Any) -> bool:
    """Whether it is plain tensors, which can be indexed by many rows at once. A subclass may well augment."""
    while type(dataset) is torch_data.Subset:
        dataset = dataset.dataset
    return type(dataset) is torch_data.TensorDataset


def _population(sampler: Iterable[int]) -> np.ndarray[Any, Any]:
    """List the indices that a sampler can give."""
    if isinstance(sampler, torch_data.WeightedRandomSampler):
        return np.flatnonzero(sampler.weights.numpy())
    if isinstance(sampler, torch_data.RandomSampler):
        return np.arange(len(sampler.data_source))
    return np.unique(np.fromiter(sampler, dtype=np.int64))


def _take_batches(batches: Iterator[list[int]], rows: int, free: set[int]) -> list[list[int]]:
    """Take batches until they hold `rows` items, each of them `free` and taken once."""
    taken = []
    for batch in batches:
        if own := [index for index in batch if index in free]:
            taken.append(own)
            free.difference_update(own)
            rows -= len(own)
        if rows <= 0:
            break
    return taken


def _on_disk(batches: Iterable[Loaded], name: str, most_bytes: float = float("inf")) -> Batched:
    """Move the batches' tensors into a nameless file, which the system pages in and out."""
    outlines: list[Loaded] = []
    offsets: list[int] = []
    with TemporaryFile() as file:

        def write(tensor: Tensor) -> Tensor:
            if tensor.layout != torch.strided:
                return tensor
            offsets.append(file.tell())
            file.write(tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data)
            file.write(bytes(_ALIGNMENT - tensor.nbytes % _ALIGNMENT))
            return torch.empty_like(tensor, device="meta", requires_grad=tensor.requires_grad)

        for batch in batches:
            outlines.append(map_tensors(write, batch))
            if len(outlines) > _MOST_STORED_BATCHES or file.tell() > most_bytes:
                raise InvalidInput(
                    f"{name}: it is endless, or too long to set aside; "
                    "give validation and test as loaders that end"
                )
        if not outlines:
            raise InvalidInput(f"{name}: it is empty; give it some examples")
        file.flush()
        memory = torch.frombuffer(mmap.mmap(file.fileno(), 0), dtype=torch.uint8)
    starts = iter(offsets)

    def read(outline: Tensor) -> Tensor:
        if not outline.is_meta:
            return outline
        stored = memory.narrow(0, next(starts), outline.nbytes).view(outline.dtype).view(outline.shape)
        return stored.detach().requires_grad_(outline.requires_grad)

    return Batched(map_tensors(read, outlines))
