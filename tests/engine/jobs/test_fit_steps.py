"""`fit` and `measure` with a step function, each against an answer that is worked out without them."""

import logging
import math
import multiprocessing
from copy import deepcopy
from functools import partial
from itertools import count

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss, normalize
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
)

from yoto_engine import condition, fit, measure, optim
from yoto_spec.errors import InvalidInput

X = torch.randn(640, 2, generator=torch.Generator().manual_seed(0))
Y = 2 * X[:, :1] + 1
RIDGE = {"size": (0.1, 10)}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def loader(rows=slice(None), **options):
    return DataLoader(TensorDataset(X[rows], Y[rows]), **{"batch_size": 32, "shuffle": True} | options)


def ridge(network, batch):
    """The best output is y / (1 + λ)."""
    x, y = batch
    output = network(x)
    return {"error": (output - y).square().sum(1), "size": output.square().sum(1)}


def ridge_by_batch(network, batch):
    return {term: loss.mean() for term, loss in ridge(network, batch).items()}


def quick(step=ridge, train=None, module=None, **settings):
    network = condition(module or nn.Linear(2, 1), RIDGE)
    return fit(
        network, step, loader() if train is None else train, **{"steps": 4, "validate_every": 4} | settings
    )


def assert_ridge(model, tolerance=0.1):
    for weight in (0.1, 1, 10):
        error = model.predict(X, {"size": weight}) - Y / (1 + weight)
        assert error.square().mean().sqrt() < tolerance


@pytest.fixture(scope="module")
def trained():
    torch.manual_seed(0)
    return quick(steps=200, validate_every=200, lr=0.05, test=loader(slice(320), shuffle=False))


def test_a_step_learns_the_optimum_at_every_weight(trained):
    assert_ridge(trained)
    assert not trained.notes


@pytest.mark.parametrize(
    "repeat",
    [lambda loss: loss, lambda loss: loss.expand(32), lambda loss: loss.repeat(32)],
    ids=["scalar", "expanded", "repeated"],
)
def test_a_loss_over_the_whole_batch_follows_its_weight(repeat):
    def step(network, batch):
        losses = ridge(network, batch)
        return losses | {"size": repeat(losses["size"].mean())}

    model = quick(step, loader(drop_last=True), steps=300, validate_every=300, lr=0.05)
    assert_ridge(model, 0.15)
    assert "one λ" in model.notes[-1]


def test_with_one_weight_for_each_batch_a_batch_norm_predicts_as_it_trained():
    module = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 1))
    assert_ridge(quick(ridge_by_batch, module=module, steps=500, validate_every=250, lr=0.02), 0.2)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize(("form", "weights"), [("step", RIDGE), ("losses", RIDGE), ("losses", {})])
def test_a_contrastive_loss_is_measured_at_the_size_of_its_batches(form, weights, reduction):
    """With equal embeddings for all examples, InfoNCE is the log of the batch's size."""

    def info_nce(output, _):
        logits = normalize(output) @ normalize(output).T
        return cross_entropy(logits, torch.arange(len(output)), reduction=reduction)

    losses = {"contrast": info_nce, "size": lambda output, _: output.square().sum(1)}

    def step(network, batch):
        return {term: loss(network(batch[0]), None) for term, loss in losses.items()}

    data = TensorDataset(torch.ones(320, 2))
    settings = {"weights": weights, "steps": 1, "batch_size": 16}
    model = fit(nn.Linear(2, 4), step if form == "step" else losses, data, **settings)
    assert model.front.points[0].losses["contrast"] == pytest.approx(math.log(16), rel=1e-5)


def test_a_step_that_stacks_views_itself_gets_one_weight_for_each_batch():
    def step(network, batch):
        first, second = network(torch.cat([batch[0], -batch[0]])).chunk(2)
        return {"error": (first - batch[1]).square().sum(1), "size": second.square().sum(1)}

    assert "cannot be matched" in quick(step).notes[0]


def test_a_term_may_need_the_gradient_of_the_output():
    def step(network, batch):
        x = batch[0].requires_grad_()
        output = network(x)
        (slope,) = torch.autograd.grad(output.sum(), x, create_graph=True)
        return {"error": (slope[:, 0] - 2).square(), "size": slope[:, 0].square()}

    model = quick(step, steps=200, validate_every=200, lr=0.05)
    for point in model.front.points[::7]:
        assert point.losses["size"] ** 0.5 == pytest.approx(2 / (1 + point.weights["size"]), abs=0.1)


class Offset(nn.Module):
    def __init__(self):
        super().__init__()
        self.offset = nn.Parameter(torch.zeros(()))

    def forward(self, output, target):
        return (output - target).square().sum(1) + (self.offset - 3).square()


@pytest.mark.parametrize("form", ["losses", "closure", "loose", "module"])
def test_the_parameters_of_a_loss_train(form):
    loss = Offset()

    class Holder(nn.Module):
        def __init__(self):
            super().__init__()
            self.loss = loss

        def forward(self, network, batch):
            return ridge(network, batch) | {"error": self.loss(network(batch[0]), batch[1])}

    step = {
        "losses": {"error": loss, "size": lambda output, _: output.square().sum(1)},
        "closure": Holder().forward,
        "loose": lambda network, batch: (
            ridge(network, batch) | {"error": loss.forward(network(batch[0]), batch[1])}
        ),
        "module": Holder(),
    }[form]
    model = quick(step, steps=100, validate_every=100, lr=0.2)
    assert loss.offset.item() == pytest.approx(3, abs=0.1)
    assert loss.training
    learnt = loss.offset.item()
    model.audit(2, steps=2, lr=0.01)
    assert loss.offset.item() == learnt


@pytest.mark.parametrize("use", ["teacher", "anchor", "critic in eval mode"])
def test_what_a_step_compares_against_stays_as_it_is(use):
    module, critic = nn.Linear(2, 1), nn.Linear(1, 1).eval()
    before = deepcopy((module.state_dict(), critic.state_dict()))

    def step(network, batch):
        output = network(batch[0])
        size = {
            "teacher": lambda: (output - module(batch[0])).square().sum(1),
            "anchor": lambda: (network.module.weight - module.weight).square().sum(),
            "critic in eval mode": lambda: critic(output).square().sum(1),
        }[use]()
        return {"error": (output - batch[1]).square().sum(1), "size": size}

    model = quick(step, module=module)
    assert_close((module.state_dict(), critic.state_dict()), before, rtol=0, atol=0)
    assert any("teacher" in note for note in model.notes) == (use != "critic in eval mode")


def test_a_frozen_backbone_keeps_its_batch_norms_statistics():
    backbone = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Dropout()).requires_grad_(False).eval()
    for step in (ridge, ridge_by_batch):
        model = quick(step, module=nn.Sequential(backbone, nn.Linear(8, 1)), prune={"share": 0.1})
        assert_close(model.network.module[0].state_dict(), backbone.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("accumulate", [1, 3])
@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD, torch.optim.LBFGS, optim.NewtonCG])
def test_any_optimizer_takes_the_steps_of_a_plain_loop_on_the_accumulated_batch(kind, accumulate):
    module, batches = (
        nn.Linear(2, 1),
        list(zip(X.split([8, 20, 4, 608]), Y.split([8, 20, 4, 608]), strict=True)),
    )
    model = fit(
        module,
        lambda network, batch: {"error": mse_loss(network(batch[0]), batch[1])},
        batches[:accumulate],
        validation=batches[3:],
        test=batches[3:],
        optimizer=partial(kind, lr=0.1),
        accumulate=accumulate,
        schedule={"kind": "constant"},
        steps=3,
        keep="last",
    )
    optimizer, rows = kind(module.parameters(), lr=0.1), 32 if accumulate == 3 else 8

    def closure():
        optimizer.zero_grad()
        loss = mse_loss(module(X[:rows]), Y[:rows])
        if kind is not optim.NewtonCG:
            loss.backward()
        return loss

    for _ in range(3):
        optimizer.step(closure)
    assert_close(model.network.module.state_dict(), module.state_dict(), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("settings", "rate"),
    [
        ({"optimizer": torch.optim.AdamW}, 0.01),
        ({"optimizer": optim.Muon}, 0.01),
        ({"optimizer": partial(torch.optim.AdamW, weight_decay=0), "lr": 0.03}, 0.03),
        ({"optimizer": lambda parameters: torch.optim.Adam(parameters, 0.04)}, 0.04),
        ({"optimizer": {"kind": "sgd"}, "lr": 0.05}, 0.05),
    ],
)
def test_the_rate_is_the_users_or_else_the_default(settings, rate):
    reports = []
    quick(schedule={"kind": "constant"}, report=reports.append, **settings)
    assert {report.lr for report in reports if report.type == "progress"} == {rate}


class Numbered(Dataset):
    def __len__(self):
        return 200

    def __getitem__(self, row):
        return torch.tensor([row, 0.0])


class Reshuffling(IterableDataset):
    def __iter__(self):
        return (Numbered()[row] for row in torch.randperm(200).tolist())


class ByRemainder:
    """Batches whose rows have one remainder, as a sampler groups texts of one length."""

    def __iter__(self):
        for remainder in range(4):
            yield from (4 * torch.randperm(50) + remainder).view(-1, 10).tolist()


@pytest.mark.parametrize(
    ("make", "population"),
    [
        (lambda: DataLoader(Numbered(), 10), 200),
        (lambda: DataLoader(Numbered(), 10, shuffle=True, drop_last=True), 200),
        (lambda: DataLoader(Numbered(), 10, sampler=SubsetRandomSampler(range(100))), 100),
        (lambda: DataLoader(Numbered(), 10, sampler=WeightedRandomSampler([1] * 100 + [0] * 100, 300)), 100),
        (lambda: DataLoader(Numbered(), batch_sampler=ByRemainder()), 200),
        (lambda: DataLoader(Reshuffling(), 10), 200),
        (lambda: list(DataLoader(Numbered(), 10)), 200),
        (lambda: iter(DataLoader(Numbered(), 10)), 200),
    ],
    ids=["in order", "shuffled", "subset", "weighted", "batch sampler", "iterable", "list", "iterator"],
)
def test_held_out_examples_never_train_whatever_the_loader(make, population):
    trained_on, train = set(), make()

    def step(network, batch):
        if network.training:
            trained_on.update(batch[:, 0].tolist())
        if isinstance(getattr(train, "batch_sampler", None), ByRemainder):
            assert len((batch[:, 0] % 4).unique()) == 1
        seen = torch.tensor([row in trained_on for row in batch[:, 0].tolist()])
        return ridge(network, (batch / 200, 1)) | {"seen": seen, "outside": batch[:, 0] >= population}

    model = quick(step, train, steps=60, validate_every=60)
    metrics = model.front.points[0].metrics
    assert (metrics["seen"].value, metrics["outside"].value) == (0, 0)
    assert 0.65 * population <= len(trained_on) <= 0.75 * population
    assert max(trained_on) < population
    assert 0.15 * population <= model.front.rows <= 0.2 * population


class MeanOfTokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(10, 4), nn.Linear(4, 1)

    def forward(self, input_ids, attention_mask):
        tokens = self.head(self.embed(input_ids))[..., 0] * attention_mask
        return tokens.sum(1) / attention_mask.sum(1)


@pytest.mark.parametrize("form", ["step", "losses"])
def test_a_tokenizers_output_of_any_length_is_passed_by_keyword(form):
    encoding = pytest.importorskip("transformers.tokenization_utils_base").BatchEncoding

    def collate(items):
        ids = pad_sequence([torch.randint(1, 10, (length,)) for length in items], batch_first=True)
        return encoding({"input_ids": ids, "attention_mask": (ids > 0).long()}), torch.ones(len(items))

    losses = {"error": lambda out, y: (out - y).square(), "size": lambda out, _: out.square()}

    def step(network, batch):
        mask = batch[0].pop("attention_mask")
        return {term: loss(network(batch[0].input_ids, mask), batch[1]) for term, loss in losses.items()}

    texts = DataLoader(list(range(1, 61)), 8, shuffle=True, collate_fn=collate)
    model = quick(step if form == "step" else losses, texts, MeanOfTokens())
    inputs, _ = collate([3, 5] * 50)
    assert_close(model.predict(inputs, {"size": 2}), model.network(**inputs, weights={"size": 2}))
    assert model.front.rows == 9


def test_epochs_count_the_loaders_own_batches():
    reports, held_out = [], {"validation": loader(slice(64)), "test": loader(slice(64))}
    quick(train=loader(slice(100)), steps=None, epochs=3, accumulate=2, report=reports.append, **held_out)
    assert reports[0].steps == 3 * 4 // 2


def test_terms_can_take_turns():
    model = fit(nn.Linear(2, 1), ridge, loader(), sampling="one_hot", steps=150, validate_every=150, lr=0.05)
    assert (model.predict(X, {"error": 1}) - Y).abs().mean() < 0.1
    assert model.predict(X, {"size": 1}).abs().mean() < 0.1
    assert measure(model.network, ridge, loader()).space == model.space


def test_a_default_rate_that_diverges_is_lowered(monkeypatch):
    monkeypatch.setattr("yoto_engine.jobs.fit.session.default_rates", lambda _: (30.0, {}))
    assert "starts again at the rate 10" in quick().notes[0]


def test_workers_read_a_class_that_only_this_process_has():
    class Local(Numbered):
        pass

    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("forkserver", force=True)
    try:
        model = quick(lambda network, x: ridge(network, (x, 1)), Local(), workers=1, lr=1e-6)
    finally:
        multiprocessing.set_start_method(before, force=True)
    assert model.front.rows == 30


def test_measure_gives_the_front_and_the_goals_of_fit(trained):
    wrapped = nn.Sequential(trained.network).train()
    with torch.inference_mode():
        measured = measure(wrapped, ridge, loader(slice(320), shuffle=False))
    assert measured.front == trained.front
    assert trained.network.training
    trained.network.eval()
    for point in measured.front.points:
        with trained.network.at(point.weights):
            expected = ridge(trained.network, (X[:320], Y[:320]))
        assert point.losses == pytest.approx(
            {term: loss.mean().item() for term, loss in expected.items()}, 1e-4
        )
    goal = {"minimize": "size", "subject_to": {"error": {"max": 1}}}
    assert measured.resolve(goal) == trained.resolve(goal)


def test_an_audit_compares_with_the_optimum(trained):
    audit = trained.audit(2)
    for point in audit.points:
        weight = point.weights["size"]
        assert point.fixed == pytest.approx(Y[:320].square().mean().item() * weight / (1 + weight), rel=0.002)
    assert -0.002 < audit.mean_gap <= audit.worst_gap < 0.02
    assert "Mean gap" in str(audit)


@pytest.mark.parametrize(
    "given", [{}, {"train": loader()}, {"train": loader(), "start": nn.Linear(2, 1)}], ids=len
)
def test_a_network_that_ignores_its_weight_is_reported_and_fails_its_audit(given, caplog):
    with caplog.at_level(logging.WARNING):
        model = measure(condition(nn.Linear(2, 1), RIDGE), ridge, loader())
    assert "The weight size has no effect" in caplog.text
    assert "The weight size has no effect" in repr(model)
    assert model.audit(2, steps=40, validate_every=20, lr=0.2, **given).worst_gap > 1


def test_among_several_weights_the_one_without_an_effect_is_named():
    def step(network, batch):
        losses = ridge(network, batch)
        return losses | {"nothing": 0 * losses["size"]}

    network = condition(nn.Linear(2, 1), RIDGE | {"nothing": (1, 2)})
    model = fit(network, step, loader(), steps=400, validate_every=400, lr=0.03)
    assert [note.split()[2] for note in model.notes] == ["nothing"]


def unconditioned(network, batch):
    with network.unconditioned():
        return ridge(network, batch)


def changing(network, batch):
    return ridge_by_batch(network, batch) if network.training else ridge(network, batch)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"step": unconditioned}, "no loss changes with the weights"),
        ({"step": lambda _, batch: ridge(nn.Linear(2, 1).requires_grad_(False), batch)}, "has no gradient"),
        ({"step": lambda *given: sum(ridge(*given).values())}, "return a dict"),
        ({"step": lambda *given: {"sise": ridge(*given)["size"]}}, "weights.size: .*did you mean 'sise'"),
        ({"step": changing}, "one value per example at first"),
        ({"optimizer": torch.optim.Adam([torch.zeros(1)])}, "give its class"),
        ({"accumulate": 0}, "accumulate: "),
        ({"batch_size": 4}, "a DataLoader has its own"),
        ({"lr": 1, "optimizer": {"lr": 2}}, "both set the rate"),
        ({"train": [(X, Y)]}, "too few batches"),
        ({"train": X}, "give a DataLoader"),
        ({"train": iter([(X, Y)]), "validation": loader(), "test": loader()}, "ran out"),
        ({"train": ((X[:3], Y[:3]) for _ in count())}, "it is endless"),
    ],
)
def test_mistakes_are_refused_with_the_fix(arguments, message, monkeypatch):
    monkeypatch.setattr("yoto_engine.jobs.fit.data._MOST_STORED_BATCHES", 100)
    with pytest.raises(InvalidInput, match=message):
        quick(**arguments)
