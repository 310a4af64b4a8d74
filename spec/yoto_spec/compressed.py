"""The file that a codec makes of a picture. Its header can be read without the model."""

import struct
import zlib
from dataclasses import dataclass
from typing import Self

from yoto_spec.errors import InvalidInput

SUFFIX = ".yoto"
#: λ is stored as a level: its place in the model's range, from 0 at the low end to this at the high end.
TOP_LEVEL = 4096

_MAGIC = b"YOTO"
_FORMAT = 1
# Every format starts with the magic and its number, and ends with the CRC-32 of all that comes before.
_HEADER = struct.Struct("<4sB8sHIIB")
_CHECKSUM = 4
_WORD = 4


@dataclass(frozen=True)
class Compressed:
    #: The `content_hash` of the only model that can decompress it.
    model: str
    level: int
    height: int
    width: int
    channels: int
    #: The entropy coder's 32-bit words.
    payload: bytes

    def to_bytes(self) -> bytes:
        size = self.height, self.width, self.channels
        body = _HEADER.pack(_MAGIC, _FORMAT, bytes.fromhex(self.model), self.level, *size) + self.payload
        return body + _checksum(body)

    @classmethod
    def read(cls, data: bytes) -> Self:
        """Raises `InvalidInput` unless the file is whole."""
        if not data.startswith(_MAGIC):
            raise InvalidInput("this is not a compressed picture; send a file that `compress` made")
        body = data[:-_CHECKSUM]
        if len(body) < _HEADER.size or data[-_CHECKSUM:] != _checksum(body):
            raise Damaged("it fails its checksum")
        _, number, model, level, height, width, channels = _HEADER.unpack_from(body)
        if number > _FORMAT:
            raise InvalidInput(
                f"the file has format {number}, and this release reads up to {_FORMAT}; upgrade yoto-serve"
            )
        payload = body[_HEADER.size :]
        if not (number and height and width and channels in (1, 3) and level <= TOP_LEVEL):
            raise Damaged("its header makes no sense")
        if len(payload) % _WORD:
            raise Damaged("its length makes no sense")
        return cls(model.hex(), level, height, width, channels, payload)


class Damaged(InvalidInput):
    def __init__(self, evidence: str):
        super().__init__(f"the file is damaged: {evidence}; get another copy, or compress the picture again")


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(_CHECKSUM, "little")
