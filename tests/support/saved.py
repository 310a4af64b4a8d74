"""Small networks of a user's own, conditioned and saved. Each is made once per test run."""

from functools import cache

import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from torch import nn

from tests.support.bundles import _scratch
from yoto_engine import condition, measure
from yoto_engine.export.text import Text

RANGES = {"size": (0.1, 10)}
VOCABULARY = "[PAD] [UNK] [CLS] the parcel came late early and nobody answered thank you that was quick"
TEXTS = [
    "Thank you",
    "the parcel came late and nobody answered",
    "quick",
    "THAT was early and the unknown parcel came and came and came and came late",
]


def measured(module, call, batches, **options):
    """`module` with random FiLM, so that λ matters without any training. `call` gives its first output."""
    torch.manual_seed(0)
    network = condition(module, RANGES, **options)
    for name, parameter in network.named_parameters():
        if name.endswith("film.coefficients"):
            nn.init.normal_(parameter, std=0.2)

    def step(network, batch):
        output = call(network, batch).flatten(1)
        return {"error": (output - 1).square().mean(1), "size": output.abs().mean(1)}

    return measure(network, step, batches)


def word_tokenizer():
    vocabulary = {word: at for at, word in enumerate(VOCABULARY.split())}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A", special_tokens=[("[CLS]", 2)])
    tokenizer.enable_padding()
    tokenizer.enable_truncation(12)
    return tokenizer


def tokenize(texts):
    encodings = word_tokenizer().encode_batch(texts)
    return {
        "input_ids": torch.tensor([each.ids for each in encodings]),
        "attention_mask": torch.tensor([each.attention_mask for each in encodings]),
    }


class Tagger(nn.Module):
    """Gives a score for the text, and tags for each of its tokens."""

    def __init__(self):
        super().__init__()
        self.embed, self.mix, self.tag = nn.Embedding(20, 8), nn.Linear(8, 8), nn.Linear(8, 3)
        self.score = nn.Linear(8, 2)

    def forward(self, input_ids, attention_mask):
        tokens, mask = self.mix(self.embed(input_ids)).tanh(), attention_mask[:, :, None]
        tags = self.tag(tokens)
        return {
            "score": self.score((tokens * mask).sum(1) / mask.sum(1)),
            "tags": tags,
            "best": tags.argmax(2),
        }


@cache
def tagger():
    """The notebook's model, and the path of its file, which takes `text`."""
    torch.manual_seed(0)
    batches = [tokenize(TEXTS), tokenize(TEXTS[:3])]
    model = measured(Tagger(), lambda network, batch: network(**batch)["score"], batches)
    model.save(path := _scratch() / "tagger.zip", inputs={"text": Text(word_tokenizer())})
    return model, path


@cache
def plain():
    """A network from two numbers to three, and the path of its file."""
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(2, 8), nn.LayerNorm(8), nn.Tanh(), nn.Linear(8, 3))
    model = measured(module, lambda network, x: network(x), [torch.randn(16, 2) for _ in range(2)])
    model.save(path := _scratch() / "plain.zip")
    return model, path
