"""The port type `text`. A network takes int64 token ids `[rows, tokens]`, padded with −1.

The ids come from a tokenizer that is stored with the model or, for a port with `buckets`, from hashing words
and pairs of adjacent words (Weinberger et al., 2009), which needs no vocabulary.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING
from unicodedata import normalize
from zlib import crc32

import numpy as np

from yoto_engine.formats import cells
from yoto_engine.formats.ports.base import Array, DatasetRows, GraphBuilder, PortType, Values, ragged
from yoto_engine.formats.ports.column import plain_cells
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput, quote

if TYPE_CHECKING:
    from tokenizers import Tokenizer

# Chinese and Japanese have no spaces, so each of their characters is a word. So is each sign and emoji.
_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W{_UNSPACED}]+|\S")
# Each end of a huge text is read for this many characters per token that is kept, and its middle not at all.
_CHARACTERS_PER_TOKEN = 128
_TRANSFORMER_WORK = 32
_SAMPLES = (
    "Thank you, that was quick!",
    "The parcel came three days late, and nobody answered the phone.",
    "Is it open on Sunday?",
)


class TextPort(PortType):
    takes_text = True
    column_types = ("text", "category")

    @property
    def network_shape(self) -> tuple[int, ...]:
        return (0,)

    @property
    def padding(self) -> float:
        return -1

    @property
    def work_per_value(self) -> int:
        return _TRANSFORMER_WORK if self.port.tokenizer else 1

    def read(self, values: Values, limits: Limits) -> Array:
        texts = [self._text(row, value) for row, value in enumerate(plain_cells(values))]
        ids = self._tokenize(texts) if self.port.tokenizer else [self._hash(text) for text in texts]
        return ragged([np.array(each, np.int64) for each in ids])

    def read_dataset(self, rows: DatasetRows) -> Array:
        if not len(rows):
            return np.empty((0, 1), np.int64)
        return self.stack(self.read(rows.cells(self.name), Limits()))

    def sample(self, rows: int, random: np.random.Generator) -> Array:
        return self.stack(self.read(_sample_texts(rows), Limits()))

    def as_request(self, batch: Array) -> Values:
        """Ids cannot be turned back into their text, so these are the texts that `sample` reads."""
        return _sample_texts(len(batch))

    def export_input(self, graph: GraphBuilder) -> str:
        if self.port.tokenizer:
            ids = f"the tokenizer in this file's metadata under {self.port.tokenizer!r}"
        else:
            ids = (
                f"the text in NFKC form, case-folded, and split by the pattern {_WORD.pattern}: "
                f"each word, and then the pair that it ends (joined by a space), as the CRC-32 of its UTF-8 "
                f"modulo {self.port.buckets}"
            )
        doc = f"The first {self._max_tokens} token ids, padded with -1. They come from {ids}."
        return graph.input(self.name, np.dtype(np.int64), (-1,), doc)

    @property
    def _max_tokens(self) -> int:
        assert self.port.max_tokens is not None
        return self.port.max_tokens

    @cached_property
    def _tokenizer(self) -> "Tokenizer":
        from tokenizers import Tokenizer

        assert self.port.tokenizer is not None
        tokenizer = Tokenizer.from_buffer(self.files[self.port.tokenizer])
        tokenizer.no_padding()
        direction = (tokenizer.truncation or {}).get("direction", "right")
        tokenizer.enable_truncation(self._max_tokens, direction=direction)
        return tokenizer

    def _text(self, row: int, value: object) -> str:
        if value is None or (isinstance(value, float) and value != value):
            return ""
        if not isinstance(value, str | bytes | int | float):
            raise InvalidInput.at(self.name, row, f"{quote(value)} is not text; give a string or a blank")
        try:
            text = value.decode() if isinstance(value, bytes) else str(value)
            most = _CHARACTERS_PER_TOKEN * self._max_tokens
            if len(text) > 2 * most:  # a tokenizer may keep either end
                text = f"{text[:most]} {text[-most:]}"
            text.encode()  # JSON can carry half of a surrogate pair
        except UnicodeError:
            raise InvalidInput.at(self.name, row, f"{quote(value)} is not UTF-8; encode it as that") from None
        return text

    def _tokenize(self, texts: list[str]) -> list[list[int]]:
        ids = [encoding.ids for encoding in self._tokenizer.encode_batch_fast(texts)]
        if [] in ids:
            raise InvalidInput.at(self.name, ids.index([]), "the text has no tokens; send some words")
        return ids

    def _hash(self, text: str) -> list[int]:
        assert self.port.buckets is not None
        if cells.is_blank(text):
            return []
        grams: list[str] = []
        previous = ""
        for match in islice(_WORD.finditer(normalize("NFKC", text).casefold()), self._max_tokens):
            word = match[0]
            grams += [word, f"{previous} {word}"] if previous else [word]
            previous = word
        return [crc32(gram.encode()) % self.port.buckets for gram in grams[: self._max_tokens]]


def _sample_texts(rows: int) -> Sequence[str]:
    return [_SAMPLES[row % len(_SAMPLES)] for row in range(rows)]
