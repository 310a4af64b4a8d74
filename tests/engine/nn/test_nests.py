from collections import UserDict
from dataclasses import dataclass
from typing import NamedTuple

import torch

from yoto_engine.nn.nests import map_tensors, tensors_in


class Pair(NamedTuple):
    first: object
    second: object


@dataclass(frozen=True)
class Box:
    content: object


def nest(leaf):
    return [Pair(leaf(1), None), UserDict(ids=leaf(2), text=("a", "b")), {"box": Box((leaf(3), 7))}]


def test_a_nest_keeps_its_types_and_order_and_is_not_changed():
    original = nest(torch.tensor)
    mapped = map_tensors(int, original)
    assert repr(mapped) == repr(nest(int))
    assert list(map(int, tensors_in(original))) == [1, 2, 3]
