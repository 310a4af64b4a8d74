"""Pictures for a module that takes any size.

They are cut and never scaled, since scaling would change the very noise or blur that the module will meet.
"""

import numpy as np
import torch
from torch import Tensor

from yoto_engine.dataset.rows import Rows, check_type
from yoto_engine.formats.images import conform, middle
from yoto_engine.formats.ports import Array
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.model.manifest import Port


def windows(rows: Rows, ports: list[Port], height: int, width: int) -> list[Array]:
    """For each port, the middle of each row's picture."""
    stacks, sizes = [], np.empty((len(ports), len(rows), 2), np.int64)
    for port, own in zip(ports, sizes, strict=True):
        check_type(rows.column(port.name), "image", "dataset")
        stacks.append(stack := np.empty((len(rows), height, width, port.shape[2]), np.uint8))
        for place, picture in rows.table.pictures(port.name, rows.index):
            own[place] = picture.shape[:2]
            stack[place] = conform(middle(picture, height, width), (height, width, port.shape[2]))
    if len(unequal := np.flatnonzero((sizes != sizes[0]).any(axis=(0, 2)))):
        raise InvalidInput(
            f"dataset: in data row {rows.index[unequal[0]] + 1}, {quote(ports[0].name)} and "
            f"{quote(ports[-1].name)} differ in size; give each pair one size"
        )
    return stacks


def random_crop(pictures: list[Tensor], side: int) -> list[Tensor]:
    """The same square of each batch `[n, h, w, c]`. It is drawn on the device, so a CUDA graph can too."""
    for axis in (1, 2):
        if (spare := pictures[0].shape[axis] - side) > 0:
            device = pictures[0].device
            kept = torch.randint(spare + 1, (), device=device) + torch.arange(side, device=device)
            pictures = [each.index_select(axis, kept) for each in pictures]
    return pictures
