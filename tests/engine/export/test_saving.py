"""`model.save` and `load`, against the answers of the network in torch."""

import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from tests.support.saved import TEXTS, measured, plain, tagger, tokenize, word_tokenizer
from yoto_engine import Text, load
from yoto_engine.export.standalone import export_onnx
from yoto_engine.formats.batches import BatchedFunction
from yoto_engine.inference.predictor import Predictor
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput, TooLarge

SIZES = [0.1, 10, 1, 3]


def close(found, expected):
    np.testing.assert_allclose(found, expected.detach(), atol=1e-5)


def call(network, x):
    return network(x)


class Function(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleDict(layers)

    def forward(self, x):
        return self.function(x, **self.layers)


@pytest.fixture
def passes(monkeypatch):
    """The number of rows in each pass through a network that takes any size."""
    rows, run = [], BatchedFunction._run_group
    monkeypatch.setattr(
        BatchedFunction,
        "_run_group",
        lambda self, arrays: rows.append(len(arrays["weights"])) or run(self, arrays),
    )
    return rows


def test_a_module_of_plain_tensors_needs_no_declaration():
    model, path = plain()
    saved, x = load(path), torch.randn(4, 2)
    close(saved.predict(x, {"size": SIZES}), model.predict(x, {"size": SIZES}))
    close(saved.predict({"input": x.tolist()})["output"], model.predict(x))
    assert not np.allclose(saved.predict(x, {"size": 0.1}), saved.predict(x, {"size": 10}), atol=0.01)
    goal = {"minimize": "size"}
    assert saved.resolve(goal).weights == model.resolve(goal).weights
    assert (saved.front.supplied, saved.front.points) == (True, model.front.points)


def test_the_file_holds_no_code_and_no_path_of_this_machine():
    with zipfile.ZipFile(tagger()[1]) as archive:
        assert {name.rpartition(".")[2] for name in archive.namelist()} == {"json", "onnx", "safetensors"}
    assert b"support/saved" not in tagger()[1].read_bytes()


def test_texts_of_any_length_share_passes_and_get_their_own_answers(passes):
    model, path = tagger()
    predictor = Predictor(load(path).bundle)
    calls = [
        predictor.prepare({"text": [text]}, {"size": size}) for text, size in zip(TEXTS, SIZES, strict=True)
    ]
    for text, size, found in zip(TEXTS, SIZES, predictor.run(calls), strict=True):
        for name, expected in model.network(**tokenize([text]), weights={"size": size}).items():
            close(found[name], expected)
    assert passes == [3, 1]  # padding all to the longest would waste more than another pass costs
    assert [len(row) for row in load(path).predict(TEXTS)["best"]] == [3, 8, 2, 12]


def test_outputs_for_each_token_count_towards_the_limit():
    predictor = Predictor(load(tagger()[1]).bundle, limits=Limits(max_values=60))
    call = predictor.prepare({"text": TEXTS[1:2]})
    with pytest.raises(TooLarge, match="in and out is 62"):  # 12 ids, 2 scores, and 4 values for each token
        predictor.prepare({"text": TEXTS[3:]})
    with pytest.raises(TooLarge, match="outputs of the sweep is 68"):
        predictor.check_sweep(call, 2)


def test_text_that_is_blank_huge_or_broken():
    saved = load(tagger()[1])
    huge, cut, blank, empty = saved.predict(["late " * 10**6, "late " * 11, None, ""])["score"]
    np.testing.assert_allclose([huge, blank], [cut, empty], atol=1e-6)
    with pytest.raises(InvalidInput, match=r"inputs.text\[1\]: .* is not UTF-8"):
        saved.predict(["fine", "half \ud83d"])


def test_sequences_are_not_padded_if_that_would_change_the_answer(tmp_path, passes):
    module = Function(lambda x, head: head(x).relu().amax(1), head=nn.Linear(3, 2))
    model = measured(module, call, [torch.randn(4, length, 3) for length in (40, 50)])
    model.save(tmp_path / "model.zip")
    rows = [torch.randn(length, 3) for length in (1, 60, 2, 1)]
    found = load(tmp_path / "model.zip").predict([row.tolist() for row in rows], {"size": SIZES})
    for row, size, answer in zip(rows, SIZES, found, strict=True):
        close(answer, model.predict(row[None], {"size": size})[0])
    assert passes == [2, 1, 1]


@pytest.mark.parametrize(("kind", "bidirectional"), [(nn.LSTM, False), (nn.GRU, True)])
def test_at_one_point_a_recurrent_layer_has_only_its_own_inputs(tmp_path, kind, bidirectional):
    module = Function(
        lambda x, cell: cell(x)[0], cell=kind(3, 4, batch_first=True, bidirectional=bidirectional)
    )
    model, x = measured(module, call, [torch.randn(4, 5, 3)] * 2), torch.randn(2, 5, 3)
    model.save(tmp_path / "model.zip")
    file = export_onnx(load(tmp_path / "model.zip").bundle, None, {"size": 3})
    close(
        onnxruntime.InferenceSession(file).run(None, {"input": x.numpy()})[0], model.predict(x, {"size": 3})
    )
    graph = onnx.load_from_string(file).graph
    (layer,) = (node for node in graph.node if node.op_type == kind.__name__)
    assert [each.dims[-1] for each in graph.initializer if each.name == layer.input[1]] == [3]


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.cell, self.head = nn.Embedding(9, 3), nn.GRU(3, 4), nn.Linear(4, 2)

    def forward(self, ids):
        states, last = self.cell(self.embed(ids))
        return self.head(states), last


def test_a_recurrent_network_of_integers_with_its_steps_first(tmp_path):
    batches = [torch.randint(9, (6, 4)) for _ in range(2)]
    model = measured(Reader(), lambda network, ids: network(ids)[0].transpose(0, 1), batches, batch_axis=1)
    model.save(tmp_path / "model.zip")
    saved, ids = load(tmp_path / "model.zip"), torch.randint(9, (11, 4))
    found = saved.predict({"input": ids.T}, {"size": SIZES})
    for name, expected in zip(found, model.network(ids, weights={"size": SIZES}), strict=True):
        close(found[name], expected.transpose(0, 1))
    with pytest.raises(InvalidInput, match=r"inputs.input\[0\]: give int64 integers in the shape \[any\]"):
        saved.predict([[1.5, 2]])
    with pytest.raises(InvalidInput, match=r"the network cannot take them .*idx=99"):
        saved.predict([[1, 99]])
    with pytest.raises(InvalidInput, match="the network cannot take them"):
        saved.predict([[1, -1]])


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3, 2)

    def forward(self, x, lengths, scale):
        is_step = torch.arange(x.shape[1]) < lengths[:, None]
        return (self.head(x) * is_step[..., None]).sum(1) * scale


def test_sequences_with_their_lengths_share_a_pass_and_a_constant_is_kept(tmp_path, passes):
    batches = [(torch.randn(4, steps, 3), torch.tensor([steps, 1, 2, 3])) for steps in (5, 8)]
    model = measured(Masked(), lambda network, batch: network(*batch, torch.tensor(2.0)), batches)
    model.save(tmp_path / "model.zip")
    x, lengths = batches[1]
    rows = [row[:length].numpy() for row, length in zip(x, lengths, strict=True)]
    found = load(tmp_path / "model.zip").predict({"x": rows, "lengths": lengths}, {"size": SIZES})
    close(found["output"], model.network(x, lengths, 2, weights={"size": SIZES}))
    assert passes == [4]

    changing = measured(
        Masked(), lambda network, batch: network(*batch, torch.tensor(batch[0].shape[1])), batches
    )
    with pytest.raises(InvalidInput, match="changes between batches"):
        changing.save(tmp_path / "model.zip")


def test_text_keeps_the_length_that_it_was_always_padded_to_if_that_matters(tmp_path):
    def encode(texts):
        ids = tokenize(texts)["input_ids"][:, :6]
        return nn.functional.pad(ids, (0, 6 - ids.shape[1]))

    module = Function(
        lambda ids, embed, head: head(embed(ids).mean(1)), embed=nn.Embedding(20, 3), head=nn.Linear(3, 2)
    )
    model = measured(module, call, [encode(TEXTS), encode(TEXTS[:3])])
    model.save(tmp_path / "model.zip", inputs={"text": Text(word_tokenizer())})
    close(
        load(tmp_path / "model.zip").predict(TEXTS[:3], {"size": 3}),
        model.predict(encode(TEXTS[:3]), {"size": 3}),
    )


def test_an_export_at_one_point_has_only_the_plain_network():
    model, path = plain()
    file, x = export_onnx(load(path).bundle, None, {"size": 3}), torch.randn(5, 2)
    operators = [node.op_type for node in onnx.load_from_string(file).graph.node]
    assert operators == ["Gemm", "LayerNormalization", "Tanh", "Gemm", "Identity"]
    close(
        onnxruntime.InferenceSession(file).run(None, {"input": x.numpy()})[0], model.predict(x, {"size": 3})
    )


def test_an_export_of_text_takes_ids_and_carries_its_tokenizer():
    model, path = tagger()
    session = onnxruntime.InferenceSession(export_onnx(load(path).bundle, None, {"size": 3}))
    (stored,) = (value for key, value in session.get_modelmeta().custom_metadata_map.items() if "json" in key)
    ids = type(word_tokenizer()).from_str(stored).encode(TEXTS[1]).ids
    (score,) = session.run(["score"], {"text": np.array([[*ids, -1, -1]])})
    close(score, model.network(**tokenize(TEXTS[1:2]), weights={"size": 3})["score"])


def derivative(x, head):
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        return torch.autograd.grad(head(x).tanh().sum(), x, create_graph=True)[0]


def branch(x, head):
    if x.abs().sum() > 0:
        x = -x
    return head(x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (derivative, r"(?s)torch.autograd.grad has no ONNX form \(test_saving.py, line.*as_task"),
        (branch, r"(?s)depends on the values in a tensor \(test_saving.py, line \d+: if x.abs.*as_task"),
        (lambda x, head: head(x).digamma(), r"(?s)digamma.*installed task"),
        (lambda x, head: head(x - x.mean(0)), "depends on the others in its batch"),
        (lambda x, head: head(x + torch.randn_like(x)), "is random in evaluation mode"),
    ],
)
def test_a_network_that_cannot_be_saved_says_why(tmp_path, capfd, function, message):
    model = measured(Function(function, head=nn.Linear(2, 2)), call, [torch.randn(8, 2) for _ in range(2)])
    (path := tmp_path / "model.zip").write_bytes(b"earlier")
    capfd.readouterr()
    with pytest.raises(InvalidInput, match=message):
        model.save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"inptu": (2,)}, "no input 'inptu'; did you mean 'input'"),
        ({"input": (3,)}, r"the shape of one example, \(2,\)"),
        ({"text": Text(word_tokenizer())}, "no token ids"),
    ],
)
def test_a_declaration_that_does_not_fit_is_refused(tmp_path, inputs, message):
    with pytest.raises(InvalidInput, match=message):
        plain()[0].save(tmp_path / "model.zip", inputs)
