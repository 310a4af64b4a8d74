"""Serving MiniLM raw tweets, each with its own λ, against bare `tokenizers` and ONNX Runtime.

The bare loop has every advantage: it sees all the texts at once, sorts them by length, takes its best batch
size and has no transport. The server gets one text per gRPC call. Both have one thread and are charged their
CPU time. It needs `transformers`, and downloads the model from the Hugging Face hub.
"""

import asyncio
import csv
import lzma
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import psutil
import torch
from tokenizers import Tokenizer
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.reporting import arguments, print_table
from tests.support.serving import models_at, publish, replica
from yoto_client import AsyncInferenceClient
from yoto_engine import Text, condition, load, measure
from yoto_engine.export.standalone import export_onnx
from yoto_engine.formats.onnx_sessions import onnx_runtime
from yoto_engine.formats.ports import Array
from yoto_spec.model.manifest import Bundle

PRETRAINED = "sentence-transformers/all-MiniLM-L6-v2"
BATCH_SIZES = (4, 16, 64)


def saved_model(texts: Sequence[str], path: Path) -> Bundle:
    """Speed needs no training, so FiLM is only made random, for the answers to depend on λ."""
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(PRETRAINED)
    module = AutoModelForSequenceClassification.from_pretrained(PRETRAINED, num_labels=3)
    network = condition(module, {"drift": (0.03, 30)})
    for name, parameter in network.named_parameters():
        if name.endswith("film.coefficients"):
            torch.nn.init.normal_(parameter, std=0.02)

    def step(network: torch.nn.Module, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        logits = network(**batch).logits
        return {"task": -logits[:, 0], "drift": logits.square().sum(1)}

    batches = [dict(tokenizer(texts[at : at + 4], padding=True, return_tensors="pt")) for at in (0, 4)]
    measure(network, step, batches).save(path, inputs={"text": Text(tokenizer, 128)})
    return load(path).bundle


class Bare:
    """An exported file on ONNX Runtime's own defaults, but for one thread."""

    def __init__(self, file: bytes):
        options = onnx_runtime().SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnx_runtime().InferenceSession(file, options)
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.tokenizer = Tokenizer.from_str(next(metadata[key] for key in metadata if key.endswith(".json")))
        self.takes_weights = len(self.session.get_inputs()) > 1

    def run(self, texts: list[str], weights: Array, batch_size: int) -> tuple[float, Array]:
        """The CPU seconds and the logits."""
        started = time.process_time()
        ids = [each.ids for each in self.tokenizer.encode_batch_fast(texts)]
        order, logits = np.argsort([len(each) for each in ids]), np.empty((len(texts), 3), np.float32)
        for at in range(0, len(order), batch_size):
            rows = order[at : at + batch_size]
            width = len(ids[rows[-1]])
            feed = {"text": np.array([ids[row] + [-1] * (width - len(ids[row])) for row in rows])}
            if self.takes_weights:
                feed["weights.drift"] = weights[rows]
            (logits[rows],) = self.session.run(None, feed)
        return time.process_time() - started, logits


async def served(
    address: str, pid: int, texts: list[str], weights: Array, callers: int
) -> tuple[float, Array]:
    """The server's CPU seconds and its logits."""
    server, rows, logits = psutil.Process(pid), iter(range(len(texts))), np.empty((len(texts), 3), np.float32)
    async with AsyncInferenceClient(address, token="") as client:

        async def caller() -> None:
            for row in rows:
                reply = await client.predict(
                    "tone", {"text": [texts[row]]}, weights={"drift": float(weights[row])}
                )
                logits[row] = reply.outputs["logits"][0]

        await client.predict("tone", {"text": texts[:1]})
        started = sum(server.cpu_times()[:2])
        await asyncio.gather(*(caller() for _ in range(callers)))
        return sum(server.cpu_times()[:2]) - started, logits


def main() -> None:
    options = arguments(__doc__, texts=1000, callers=128, rounds=3)
    with lzma.open(options.data / "tables/tweets.csv.xz", "rt", encoding="utf-8", newline="") as file:
        tweets = [row["text"] for row in csv.DictReader(file)]
    random = np.random.default_rng(0)
    texts = [tweets[at] for at in random.permutation(len(tweets))[: options.texts]]
    weights = np.exp(random.uniform(np.log(0.031), np.log(29), len(texts))).astype(np.float32)
    seconds: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        bundle = saved_model(texts, home / "tone.zip")
        publish(models_at(home), "tone", bundle)
        mixed, folded = (Bare(export_onnx(bundle, None, point)) for point in (None, {"drift": 1}))
        with replica(home, threads=1, processes=1) as server:
            for _ in range(options.rounds):
                for size in BATCH_SIZES:
                    spent, expected = mixed.run(texts, weights, size)
                    seconds.setdefault(f"bare, mixed λ, batches of {size}", []).append(spent)
                spent, _ = folded.run(texts, weights, 16)
                seconds.setdefault("bare, exported at one λ, batches of 16", []).append(spent)
                spent, found = asyncio.run(
                    served(server.address, server.pid, texts, weights, options.callers)
                )
                seconds.setdefault(f"served, mixed λ, {options.callers} callers", []).append(spent)
                np.testing.assert_allclose(found, expected, atol=1e-4)
    rates = {name: len(texts) / float(np.median(each)) for name, each in seconds.items()}
    best = max(rate for name, rate in rates.items() if name.startswith("bare, mixed"))
    print_table(
        ["", "texts per CPU second", "against the best bare loop with mixed λ"],
        ([name, f"{rate:.0f}", f"{rate / best:.2f}×"] for name, rate in rates.items()),
    )


if __name__ == "__main__":
    main()
