import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from threading import Barrier

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import yoto_engine
from yoto_engine import condition
from yoto_spec.errors import InvalidInput

RANGES = {"a": (0.1, 10), "b": 1}


class SequenceFirst(nn.Module):
    """Its sequences are as long as the batches, and each layer lays the examples out differently."""

    def __init__(self):
        super().__init__()
        self.positions = nn.Parameter(torch.randn(4, 6))
        self.constant, self.merged = nn.Linear(6, 6), nn.Linear(6, 6)
        self.encoder = nn.TransformerEncoderLayer(6, 2, 8, dropout=0)

    def forward(self, x):
        steps = (x + self.constant(self.positions)).transpose(0, 1)
        return self.encoder(self.merged(steps.flatten(0, 1)).view(steps.shape)).transpose(0, 1)


class Around(nn.Module):
    def __init__(self, call):
        super().__init__()
        self.layer, self.call = nn.Linear(3, 3), call

    def forward(self, x):
        return self.call(self.layer, x)


def convolutional():
    return nn.Sequential(
        *(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True)),
        *(nn.ConvTranspose2d(4, 4, 3), nn.GroupNorm(2, 4), nn.Flatten(), nn.LazyLinear(3)),
    )


CASES = {
    "dense": (lambda: nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.Tanh(), nn.Linear(4, 2)), (4, 3)),
    "convolutional": (convolutional, (4, 2, 5, 5)),
    "sequence first": (SequenceFirst, (4, 4, 6)),
    "attention": (lambda: nn.TransformerEncoderLayer(6, 2, 8, batch_first=True), (4, 4, 6)),
}


@pytest.fixture(params=CASES)
def case(request):
    torch.manual_seed(0)
    build, shape = CASES[request.param]
    module, inputs = build().eval(), torch.randn(shape)
    module(inputs)
    return module, inputs


def trained(module, batch_axis=0):
    network = condition(module, RANGES, batch_axis=batch_axis)
    for name, parameter in network.named_parameters():
        if ".film." in name:
            nn.init.normal_(parameter, std=0.2)
    return network.eval()


def test_it_starts_as_the_module_and_keeps_its_names(case):
    module, inputs = case
    names = set(module.state_dict())
    network = condition(module, RANGES, batch_axis=0)
    for output in (condition(module)(inputs), network(inputs), network(inputs, weights=network.draw(4))):
        assert_close(output, module(inputs))
    assert {f"module.{name}" for name in names} < set(network.state_dict())
    assert set(module.state_dict()) == names


@torch.no_grad()
def test_each_example_gets_its_own_weight_and_no_other(case):
    module, inputs = case
    network, weights = trained(module), [0.1, 10, 1, 3]
    together = network(inputs, weights={"a": torch.tensor(weights)})
    for row, weight in enumerate(weights):
        assert_close(together[row], network(inputs[row : row + 1], weights={"a": weight})[0])
    assert not torch.allclose(together[0], network(inputs, weights={"a": 10})[0], atol=1e-2)


def test_film_follows_norms_and_layers_that_have_none():
    names = [name for name in condition(convolutional()).state_dict() if ".film." in name]
    assert names == [f"module.{index}.film.coefficients" for index in (1, 4, 6)]


def test_an_input_with_the_sequence_first_needs_its_batch_axis():
    module, inputs = nn.TransformerEncoderLayer(6, 2, 8), torch.randn(2, 2, 6)
    with pytest.raises(InvalidInput, match="batch_axis=1"):
        condition(module, RANGES)(inputs)
    network = trained(module, batch_axis=1)
    assert_close(network(inputs, weights={"a": [0.1, 10]})[:, 1:], network(inputs[:, 1:], weights={"a": 10}))


def test_the_first_call_leaves_modes_and_statistics_as_one_call_would():
    module, inputs = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout().eval()), torch.randn(5, 3)
    network = condition(module, RANGES)
    assert_close(network(inputs), module(inputs))
    assert_close(network.module[1].running_mean, module[1].running_mean)
    assert [layer.training for layer in network.module] == [True, True, False]


def test_it_follows_the_modules_precision():
    inputs = torch.randn(2, 3).double()
    for network in (condition(nn.Linear(3, 3), RANGES).double(), condition(nn.Linear(3, 3).double(), RANGES)):
        assert {network(inputs, weights=each).dtype for each in (None, network.draw(2))} == {torch.float64}


def test_a_layer_that_gives_several_tensors_is_passed_over():
    class Twice(nn.Linear):
        def forward(self, x):
            return super().forward(x), x

    module = nn.Sequential(nn.Linear(3, 3), Twice(3, 3))
    assert_close(condition(module, RANGES)(torch.eye(3)), module(torch.eye(3)))


def test_a_copy_stands_alone():
    network, inputs = trained(nn.Linear(3, 3)), torch.randn(2, 3)
    copy, before = deepcopy(network), network(inputs, weights={"a": 5})
    nn.init.zeros_(network.module.film.coefficients)
    assert_close(copy(inputs, weights={"a": 5}), before)


def test_threads_in_the_network_at_once_keep_their_own_weights():
    network, inputs = trained(Around(lambda layer, x: layer(x))), torch.randn(2, 3)
    alone = [network(inputs, weights={"a": weight}) for weight in (0.1, 10)]
    both_inside = Barrier(2, timeout=30)
    network.module.call = lambda layer, x: (both_inside.wait(), layer(x))[1]
    with ThreadPoolExecutor(2) as pool:
        assert_close(list(pool.map(lambda weight: network(inputs, weights={"a": weight}), (0.1, 10))), alone)


def test_it_exports_with_the_weight_as_an_input():
    from yoto_engine.export.graphs import trace
    from yoto_engine.formats.onnx_sessions import OnnxFunction

    class WithWeight(nn.Module):
        def __init__(self):
            super().__init__()
            self.network = trained(nn.Linear(3, 2))

        def forward(self, *tensors):
            return self.network(tensors[0], weights={"a": tensors[1]})

    module, tensors = WithWeight().eval(), {"x": torch.randn(4, 3), "a": torch.tensor([0.1, 1, 3, 10])}
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    (found,) = OnnxFunction(trace(module, arrays, []).SerializeToString(), {})(arrays)
    assert_close(torch.from_numpy(found), module(*tensors.values()))


@pytest.mark.parametrize(
    ("module", "weights", "message"),
    [
        (nn.Linear(3, 3), {"a": 11}, "outside the trained range 0.1 to 10"),
        (nn.Linear(3, 3), {"a": torch.ones(2)}, "a list of one per row"),
        (nn.Linear(3, 3), {"c": 1}, "no such term"),
        (nn.PReLU(), {}, "the weights could change nothing"),
        (nn.BatchNorm1d(3, track_running_stats=False), {}, "track_running_stats=True"),
        (nn.InstanceNorm1d(3, track_running_stats=True), {}, "track_running_stats=False"),
        (Around(lambda layer, x: layer(x[x[:, 0] > 0])), {}, "'layer' got 1 of 3 examples"),
        (nn.Sequential(condition(nn.Linear(3, 3))), {}, "condition only the whole"),
    ],
)
def test_what_would_go_wrong_silently_is_refused(module, weights, message):
    with pytest.raises(InvalidInput, match=message):
        condition(module, RANGES)(torch.eye(3), weights=weights)


def test_a_layer_that_is_recomputed_without_its_weights_is_refused():
    module = Around(lambda layer, x: torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=False))
    with pytest.raises(InvalidInput, match="without activation checkpointing"):
        condition(module, RANGES)(torch.eye(3)).sum().backward()


def test_the_public_names():
    assert yoto_engine.__all__ == [
        *("Batch", "Conditioned", "Conditioner", "Defaults", "Film", "Fitted", "Modulated", "ModuleConfig"),
        *("Predictor", "Rows", "Scores", "Task", "Weights", "as_task", "condition", "fit", "mean", "share"),
    ]
    assert all(callable(getattr(yoto_engine, name)) for name in yoto_engine.__all__)
    subprocess.run(
        [sys.executable, "-c", "import sys, yoto_engine; sys.exit('torch' in sys.modules)"], check=True
    )
