"""Fine-tune MiniLM for sentiment, and choose per request how far it may drift from the pretrained model.

    python examples/tweets/sentiment.py tweets.csv sentiment.zip

The CSV has the columns `text` and `airline_sentiment`. It needs `pip install transformers`.
"""

import argparse
import csv
from copy import deepcopy
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import AutoModel, AutoTokenizer

from yoto_engine import Fitted, Text, condition, fit

PRETRAINED = "sentence-transformers/all-MiniLM-L6-v2"
LABELS = ["negative", "neutral", "positive"]
MAX_TOKENS = 48


def embed(encoder: nn.Module, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
    """The mean of the tokens' vectors, at unit length."""
    tokens = encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
    return nn.functional.normalize((tokens * attention_mask[..., None]).sum(1), dim=1)


class Classifier(nn.Module):
    def __init__(self, encoder: nn.Module, width: int):
        super().__init__()
        self.encoder, self.head = encoder, nn.Linear(width, len(LABELS))

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> dict[str, Tensor]:
        embedding = embed(self.encoder, input_ids, attention_mask)
        return {"logits": self.head(10 * embedding), "embedding": embedding}


def train(rows: list[dict[str, str]], output: Path, steps: int, layers: int = 6) -> Fitted:
    tokenizer = AutoTokenizer.from_pretrained(PRETRAINED)
    encoder = AutoModel.from_pretrained(PRETRAINED, num_hidden_layers=layers, add_pooling_layer=False)
    encoder.embeddings.requires_grad_(False)
    pretrained = deepcopy(encoder).requires_grad_(False)

    def collate(rows: list[dict[str, str]]) -> tuple[Tensor, Tensor, Tensor]:
        texts = [row["text"] for row in rows]
        tokens = tokenizer(texts, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt")
        labels = torch.tensor([LABELS.index(row["airline_sentiment"]) for row in rows])
        return tokens["input_ids"], tokens["attention_mask"], labels

    def step(network: nn.Module, batch: tuple[Tensor, Tensor, Tensor]) -> dict[str, Tensor]:
        ids, mask, labels = batch
        output = network(input_ids=ids, attention_mask=mask)
        return {
            "task": nn.functional.cross_entropy(output["logits"], labels, reduction="none"),
            "drift": (output["embedding"] - embed(pretrained.to(ids.device), ids, mask)).square().sum(1),
            "accuracy": output["logits"].argmax(1) == labels,
        }

    network = condition(Classifier(encoder, encoder.config.hidden_size), {"drift": (0.03, 30)})
    print(network.summary())
    model = fit(network, step, DataLoader(rows, 32, shuffle=True, collate_fn=collate), steps=steps)
    model.save(output, inputs={"text": Text(tokenizer, MAX_TOKENS)})
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tweets", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--steps", type=int, default=1000)
    options = parser.parse_args()
    with options.tweets.open(newline="", encoding="utf-8") as file:
        fitted = train(list(csv.DictReader(file)), options.output, options.steps)
    for point in fitted.front.points:
        weight, drift = point.weights["drift"], point.losses["drift"]
        print(f"weight {weight:7.3g}: accuracy {point.metrics['accuracy'].value:.3f}, drift {drift:.4f}")
