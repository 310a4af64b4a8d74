"""Cutting a picture into tiles, so that the networks' memory does not grow with it."""

from dataclasses import dataclass
from itertools import product

from yoto_engine.tasks.codec.transforms import BLOCK

#: The side of the square of pixels that one summary stands for. Pictures are padded to whole cells.
CELL = 2 * BLOCK
# The side of a tile, in cells. Each tile is entropy coded on its own, so this is part of the file format.
_TILE = 32

Area = tuple[slice, ...]


@dataclass(frozen=True)
class Tile:
    """Rows and columns of cells. The networks see a margin around the tile too, so that no seam shows.

    Each method gives an area of an array that has `per_cell` entries along the side of a cell.
    """

    _own: tuple[range, ...]
    _seen: tuple[range, ...]

    @property
    def cells(self) -> tuple[int, ...]:
        return tuple(map(len, self._own))

    def own(self, per_cell: int) -> Area:
        return tuple(slice(own.start * per_cell, own.stop * per_cell) for own in self._own)

    def seen(self, per_cell: int) -> Area:
        return tuple(slice(seen.start * per_cell, seen.stop * per_cell) for seen in self._seen)

    def own_within_seen(self, per_cell: int) -> Area:
        return tuple(
            slice((own.start - seen.start) * per_cell, (own.stop - seen.start) * per_cell)
            for own, seen in zip(self._own, self._seen, strict=True)
        )


def count_cells(pixels: int) -> int:
    return -(-pixels // CELL)


def tiles(height: int, width: int, margin: int) -> list[Tile]:
    """The tiles of a picture of this many pixels, with a margin of this many cells."""

    def cuts(cells: range) -> list[tuple[range, range]]:
        return [
            (cells[at : at + _TILE], cells[max(at - margin, 0) : at + _TILE + margin])
            for at in cells[::_TILE]
        ]

    rows, columns = (cuts(range(count_cells(side))) for side in (height, width))
    return [Tile(*zip(*pair, strict=True)) for pair in product(rows, columns)]
