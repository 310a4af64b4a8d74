from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from threading import Barrier

import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close

from yoto_engine import condition
from yoto_engine.nn.layouts import MixedWeightsError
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


class Recurrent(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        if isinstance(self.layer, nn.RNNCellBase):
            state = None
            for step in x.unbind(1):
                state = self.layer(step, state)
            return state[0] if isinstance(state, tuple) else state
        return self.layer(x)[0] if self.layer.batch_first else self.layer(x.transpose(0, 1))[0][-1]


class Packed(Recurrent):
    def forward(self, x):
        lengths = 1 + (x[:, 1:, 0] > 0).sum(1)
        return self.layer(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))[1][-1]


class Padded(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(6, 2, 8, batch_first=True), 1)

    def forward(self, x):
        return self.encoder(x, src_key_padding_mask=(torch.arange(4) > 2).expand(len(x), -1))[:, 0]


def stacked_views(layer, x):
    return torch.stack(layer(torch.cat([x, x.flip(-1)])).chunk(2), dim=1)


def stacked_tokens(layer, x):
    return layer(torch.cat([x, -x]).flatten(0, 1)).view(2, *x.shape).transpose(0, 1)


def repeated(layer, x):
    return layer(x.repeat_interleave(2, 0)).view(len(x), 6)


CASES = {
    "stacked views": (lambda: Around(stacked_views), (4, 3)),
    "stacked views of tokens": (lambda: Around(stacked_tokens), (4, 4, 3)),
    "repeated rows": (lambda: Around(repeated), (4, 3)),
    "with and without views": (lambda: Around(lambda f, x: f(x)[:, None] + stacked_views(f, x)), (4, 3)),
    "lstm": (lambda: Recurrent(nn.LSTM(3, 5, 2, batch_first=True, bidirectional=True)), (4, 4, 3)),
    "gru, sequence first": (lambda: Recurrent(nn.GRU(3, 5)), (4, 4, 3)),
    "rnn without biases": (lambda: Recurrent(nn.RNN(3, 5, bias=False, batch_first=True)), (4, 4, 3)),
    "packed gru": (lambda: Packed(nn.GRU(3, 5, batch_first=True)), (4, 6, 3)),
    "lstm cell": (lambda: Recurrent(nn.LSTMCell(3, 5)), (4, 4, 3)),
    "padded attention": (Padded, (4, 4, 6)),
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


def test_the_order_of_rows_is_found_through_noise_and_from_one_example():
    module = Around(lambda layer, x: layer(x.repeat(2, 1) + 1e-2 * torch.randn(2 * len(x), 3)).view(2, -1, 3))
    network, inputs = trained(module), torch.zeros(2, 3)
    alone = torch.cat([network(inputs[:1], weights={"a": weight}) for weight in (0.1, 10)], dim=1)
    assert_close(network(inputs, weights={"a": [0.1, 10]}), alone, atol=0.1, rtol=0)
    assert (alone[:, 0] - alone[:, 1]).abs().max() > 0.5


def test_a_layer_that_gets_the_examples_sorted_is_idle():
    def sort(layer, x):
        order = x[:, 0].argsort()
        return layer(x[order])[order.argsort()]

    network, inputs = trained(nn.Sequential(Around(sort), nn.Linear(3, 3))), torch.randn(5, 3)
    network(inputs)
    assert network.idle_layers() == {"0.layer": "it gets the examples in another order"}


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
    noise = torch.get_rng_state()
    assert_close(network(inputs), module(inputs))
    assert torch.equal(torch.get_rng_state(), noise)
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


class Sequences(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.head = nn.Linear(3, 4), nn.Linear(5, 2)
        self.lstm = nn.LSTM(4, 5, batch_first=True)

    def forward(self, x):
        tokens = self.tokens(x.flatten(0, 1)).view(x.shape[0], x.shape[1], 4)
        return self.head(self.lstm(tokens)[0][:, -1])


@pytest.mark.filterwarnings("ignore")
@torch.no_grad()
def test_it_exports_with_a_weight_for_each_sequence_of_any_length():
    class WithWeight(nn.Module):
        def __init__(self):
            super().__init__()
            self.network = trained(Sequences())

        def forward(self, x, a):
            return self.network(x, weights={"a": a})

    module, example = WithWeight().eval(), (torch.randn(3, 5, 3), torch.ones(3))
    module(*example)
    free = torch.export.Dim.DYNAMIC
    program = torch.onnx.export(
        module, example, dynamic_shapes=({0: free, 1: free}, {0: free}), verbose=False
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    x, a = torch.randn(4, 7, 3), torch.tensor([0.1, 1, 3, 10])
    (found,) = session.run(None, {"x": x.numpy(), "a": a.numpy()})
    assert_close(torch.from_numpy(found), module(x, a))


@pytest.mark.parametrize(
    ("module", "weights", "message"),
    [
        (nn.Linear(3, 3), {"a": 11}, "outside the trained range 0.1 to 10"),
        (nn.Linear(3, 3), {"a": torch.ones(2)}, "a list of one per row"),
        (nn.Linear(3, 3), {"c": 1}, "no such term"),
        (nn.PReLU(), {}, "the weights could change nothing"),
        (nn.BatchNorm1d(3, track_running_stats=False), {}, "track_running_stats=True"),
        (nn.InstanceNorm1d(3, track_running_stats=True), {}, "track_running_stats=False"),
        (Around(lambda layer, x: layer(x[x[:, 0] > 0])), {"a": [1, 2, 3]}, r"'layer' has the shape \[1, 3\]"),
        (Around(lambda layer, x: x @ layer.weight), {}, "the weights could change nothing"),
        (Around(lambda layer, x: x + layer(torch.ones(3))), {}, "layer: it sees no examples"),
        (nn.Linear(3, 3).requires_grad_(False), {}, "name one with include"),
        (nn.Sequential(condition(nn.Linear(3, 3))), {}, "condition only the whole"),
    ],
)
def test_what_would_go_wrong_silently_is_refused(module, weights, message):
    with pytest.raises(InvalidInput, match=message):
        condition(module, RANGES)(torch.eye(3), weights=weights)


def test_a_part_needs_weights_from_a_block():
    network, inputs = trained(nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 2))), torch.randn(2, 3)
    with pytest.raises(InvalidInput, match=r"with network\.at"):
        network.module[0](inputs)
    for weights in ({"a": 7}, {"a": [0.2, 7]}, network.draw(2), network.draw(1)):
        expected = network(inputs, weights=weights)
        with network.at(weights):
            assert_close(network(inputs), expected)
            assert_close(network.module[2](network.module[0](inputs).tanh()), expected)


def test_blocks_nest_and_each_network_has_its_own():
    module, inputs = nn.Linear(3, 3), torch.randn(2, 3)
    ours, theirs = trained(module), trained(module)
    at_seven, at_middle = ours(inputs, weights={"a": 7}), theirs(inputs)
    with ours.at({"a": 7}):
        with ours.unconditioned():
            assert torch.equal(ours(inputs), module(inputs))
            assert torch.equal(ours(inputs, weights={"a": 7}), module(inputs))
        assert_close((ours(inputs), theirs(inputs)), (at_seven, at_middle))


def test_rows_that_are_stacked_outside_take_one_weight_or_one_each():
    network, inputs = trained(nn.Linear(3, 3)), torch.randn(2, 3)
    with pytest.raises(MixedWeightsError, match="one for each row or one for all"):
        network(torch.cat([inputs, inputs]), weights=network.draw(2))
    weights = network.draw(1)
    assert_close(network(torch.cat([inputs, inputs]), weights=weights)[2:], network(inputs, weights=weights))


def test_the_summary_says_what_became_of_each_layer():
    module = SequenceFirst()
    module.unused, module.activation = nn.Linear(6, 6), nn.PReLU()
    module.encoder.linear1.requires_grad_(False)
    network = condition(module, RANGES, exclude="*.norm2", batch_axis=0)
    network(torch.randn(4, 4, 6))
    added = sum(map(torch.numel, network.parameters())) - sum(map(torch.numel, module.parameters()))
    for line in (
        "Weights: a from 0.1 to 10 (log)",
        f"Parameters added: {added:,},",
        "Layers conditioned: 3\n  merged\n  encoder.self_attn\n  encoder.norm1\n",
        "constant: it sees no examples",
        "unused: no call has reached it yet",
        "encoder.linear1: frozen",
        "encoder.linear2: the norm after it is conditioned",
        "encoder.norm2: exclude names it",
        "activation: FiLM does not follow this kind of layer",
    ):
        assert line in network.summary()


def test_a_layer_that_learnt_at_one_weight_per_batch_is_never_dropped():
    """It sees no examples, so it has no way to follow weights that differ within a batch."""
    network, inputs = trained(SequenceFirst()), torch.randn(3, 4, 6)
    with network.at({"a": 5}):
        expected = network.module(inputs)
    loaded = condition(SequenceFirst(), RANGES, batch_axis=0)
    loaded.load_state_dict(network.state_dict())
    assert_close(loaded.eval()(inputs, weights={"a": 5}), expected)
    with pytest.raises(MixedWeightsError, match="'constant'"):
        loaded(inputs, weights={"a": [1, 2, 5]})


@torch.no_grad()
def test_it_folds_into_an_ordinary_network(case):
    module, inputs = case
    network = trained(module)
    plain = network.fold({"a": 7}, inputs[:2])
    assert_close(plain(inputs), network(inputs, weights={"a": 7}), atol=1e-4, rtol=1e-4)
    assert plain.state_dict().keys() == module.state_dict().keys()


@torch.no_grad()
@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: Around(lambda layer, x: layer(x) @ layer.weight), (2, 3)),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(3, 3)), (2, 3)),
        (lambda: nn.Linear(3, 3, bias=False), (2, 3)),
        (lambda: nn.ConvTranspose1d(4, 6, 2, groups=2, bias=False), (2, 4, 3)),
        (lambda: nn.LayerNorm([4, 3], bias=False), (2, 4, 3)),
        (lambda: nn.BatchNorm1d(3, affine=False), (2, 3)),
        (lambda: nn.RMSNorm(3), (2, 3)),
    ],
)
def test_unusual_layers_fold_too(build, shape):
    network, inputs = trained(build()), torch.randn(shape)
    assert_close(network.fold({"a": 7}, torch.randn(shape))(inputs), network(inputs, weights={"a": 7}))
