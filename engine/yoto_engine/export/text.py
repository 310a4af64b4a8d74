"""Declaring that a network's token ids come from text."""

import json
from hashlib import sha256
from typing import Any

import torch
from torch import Tensor

from yoto_spec.errors import InvalidInput
from yoto_spec.model.manifest import Port

_USUAL_MAX_TOKENS = 512
# Transformers gives a tokenizer that has no limit one of 10³⁰.
_NO_LIMIT = 10**6


class Text:
    """An input that callers send as text, and that the network gets as token ids.

    `tokenizer` is a fast tokenizer of `transformers`, or a `tokenizers.Tokenizer`. A text is cut off after
    `max_tokens`: by default where the tokenizer last truncated, or else at its model's limit.
    """

    def __init__(self, tokenizer: Any, max_tokens: int | None = None):
        backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
        if not hasattr(backend, "to_str"):
            raise InvalidInput(
                f"tokenizer: a {type(tokenizer).__name__} cannot be stored without its code; give a fast "
                "tokenizer of transformers, or a tokenizers.Tokenizer"
            )
        if max_tokens is not None and max_tokens < 1:
            raise InvalidInput(f"max_tokens is {max_tokens}; give 1 or more")
        settings = json.loads(backend.to_str())
        padding, truncation = settings["padding"] or {}, settings["truncation"] or {}
        own_limit = getattr(tokenizer, "model_max_length", _NO_LIMIT)
        usual = truncation.get("max_length") or (own_limit if own_limit < _NO_LIMIT else _USUAL_MAX_TOKENS)
        self.max_tokens: int = max_tokens or usual
        self.pad_id: int = getattr(tokenizer, "pad_token_id", None) or padding.get("pad_id", 0)
        side = getattr(tokenizer, "truncation_side", None) or truncation.get("direction", "right")
        settings["padding"] = None
        settings["truncation"] = {
            "direction": side.title(),
            "max_length": self.max_tokens,
            "strategy": "LongestFirst",
            "stride": 0,
        }
        self._data = json.dumps(settings, ensure_ascii=False, separators=(",", ":")).encode()
        self._file = f"tokenizer-{sha256(self._data).hexdigest()[:8]}.json"

    def port(self, name: str) -> Port:
        return Port(name=name, type="text", max_tokens=self.max_tokens, tokenizer=self._file)

    def files(self) -> dict[str, bytes]:
        """The tokenizer, as a file of the model."""
        return {self._file: self._data}

    def arguments(self, ids: Tensor) -> dict[str, Tensor]:
        """What the tokenizer would have given, from the port's ids, which are padded with −1."""
        is_token = ids >= 0
        return {"input_ids": torch.where(is_token, ids, self.pad_id), "attention_mask": is_token.long()}
