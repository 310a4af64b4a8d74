import csv
import lzma

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from yoto_engine import fit
from yoto_engine.optim.pretrained import default_rates, is_pretrained


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.Linear(3, 2),
        lambda: nn.Sequential(nn.Conv2d(16, 16, 3), nn.Linear(16, 16), nn.Embedding(5000, 16, padding_idx=0)),
        lambda: nn.LSTM(32, 64, 2),
        lambda: nn.TransformerEncoderLayer(64, 4, 128),
    ],
)
def test_a_new_network_is_not_taken_for_a_pretrained_one(build):
    assert not is_pretrained(build())


@pytest.mark.parametrize(("inputs", "rate"), [(4, 0.01), (300, 0.005), (2000, 0.002)])
def test_a_new_network_gets_a_rate_that_falls_with_its_width(inputs, rate):
    assert default_rates(nn.Linear(inputs, 32)) == (rate, {})


def test_a_trained_network_gets_a_rate_in_proportion_to_its_weights_and_a_new_head_a_higher_one():
    body, x = nn.Linear(64, 64), torch.randn(256, 64)
    optimizer = torch.optim.Adam(body.parameters(), 0.005)
    for _ in range(30):
        optimizer.zero_grad()
        (body(x) - x[:, :4].repeat(1, 16)).square().mean().backward()
        optimizer.step()
    lr, scales = default_rates(nn.Sequential(body, nn.Linear(64, 3)))
    assert lr == pytest.approx(0.002 * body.weight.std().item(), rel=0.5)
    assert scales == {"1.weight": 0.001 / lr, "1.bias": 0.001 / lr}


@pytest.mark.soak
@pytest.mark.filterwarnings("ignore")
def test_minilm_learns_at_the_default_rate(shared_data):
    transformers = pytest.importorskip("transformers")
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    module = transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=2)
    with lzma.open(shared_data / "tables/tweets.csv.xz", "rt", newline="") as file:
        rows = list(csv.DictReader(file))
    balanced = [
        (row["text"], label)
        for label, sentiment in enumerate(["negative", "positive"])
        for row in [each for each in rows if each["airline_sentiment"] == sentiment][:2000:3]
    ]

    def collate(items):
        texts, labels = zip(*items, strict=True)
        tokens = tokenizer(list(texts), padding=True, truncation=True, max_length=24, return_tensors="pt")
        return tokens, torch.tensor(labels)

    def step(network, batch):
        logits = network(**batch[0]).logits
        return {"task": nn.functional.cross_entropy(logits, batch[1]), "right": logits.argmax(1) == batch[1]}

    loader = DataLoader(balanced, 16, shuffle=True, collate_fn=collate)
    model = fit(module, step, loader, optimizer=torch.optim.AdamW, steps=50, validate_every=50)
    accuracy = model.front.points[0].metrics["right"].value
    assert accuracy > 0.8
