"""A conditioned network in other people's training loops."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from yoto_engine import condition
from yoto_spec.errors import InvalidInput


class Blocks(nn.Module):
    """It has a layer that sees no examples, one that sees two views, and a block that can be recomputed."""

    def __init__(self, reentrant=None):
        super().__init__()
        self.enter, self.constant = nn.Linear(3, 4), nn.Linear(1, 4)
        self.block = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Tanh())
        self.reentrant = reentrant

    def forward(self, x):
        views = self.enter(torch.cat([x, -x])) + self.constant(torch.ones(1))
        for _ in range(2):
            if self.reentrant is None:
                views = self.block(views)
            else:
                views = checkpoint(self.block, views, use_reentrant=self.reentrant)
        first, second = views.chunk(2)
        return first * second.exp()


def trained(reentrant=None, module=None):
    torch.manual_seed(0)
    network = condition(module or Blocks(reentrant), {"a": (0.1, 10)})
    for name, parameter in network.named_parameters():
        if ".film." in name:
            nn.init.normal_(parameter, std=0.1)
    return network


def gradients(network):
    return {
        name: torch.zeros_like(each) if each.grad is None else each.grad
        for name, each in network.named_parameters()
    }


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("backward", ["after", "in another block", "in another thread"])
def test_checkpointing_recomputes_each_call_at_its_own_weights(reentrant, backward):
    def gradients_of(network):
        inputs = torch.linspace(-1, 1, 9).view(3, 3)
        loss = network(inputs, weights={"a": [0.1, 1, 10]}).sum() + network(inputs, weights={"a": 7}).sum()
        with network.at({"a": [5, 0.2, 3]}):
            loss = loss + network.module(inputs).square().sum()
        with network.unconditioned():
            loss = loss + network(inputs).sum()
        if backward == "after":
            loss.backward()
        elif backward == "in another block":
            with network.at({"a": 2}):
                loss.backward()
        else:
            with ThreadPoolExecutor(1) as pool:
                pool.submit(loss.backward).result()
        return gradients(network)

    assert_close(gradients_of(trained(reentrant)), gradients_of(trained()))


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_around_the_whole_network(reentrant):
    plain, recomputed, inputs = trained(), trained(), torch.randn(2, 3, requires_grad=True)
    plain(inputs, weights={"a": [0.1, 10]}).sum().backward()
    with recomputed.at({"a": [0.1, 10]}):
        output = checkpoint(recomputed, inputs, use_reentrant=reentrant)
    output.sum().backward()
    assert_close(gradients(recomputed), gradients(plain))


@pytest.mark.parametrize("reentrant", [None, False])
def test_it_compiles_as_one_graph_from_the_first_call(reentrant):
    torch.compiler.reset()
    eager, network, graphs = trained(), trained(reentrant), []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    compiled = torch.compile(network, fullgraph=True, backend=backend)
    for _ in range(3):
        inputs, weights = torch.randn(4, 3), eager.draw(4)
        outputs = [each(inputs, weights=weights) for each in (compiled, eager)]
        assert_close(*outputs)
        sum(outputs).sum().backward()
    assert_close(gradients(network), gradients(eager))
    assert len(graphs) == 1
    for weights in ({"a": 7.0}, {"a": 2.5}, {"a": torch.tensor([0.1, 1, 3, 10])}):
        assert_close(compiled(inputs, weights=weights), eager(inputs, weights=weights))
    with network.at({"a": 3}):
        assert_close(compiled(inputs), eager(inputs, weights={"a": 3}))


def test_a_whole_step_compiles():
    torch.compiler.reset()
    network, inputs = trained(), torch.randn(4, 3)

    def step(inputs):
        weights = network.draw(len(inputs))
        with network.at(weights):
            output = network(inputs)
        with network.unconditioned():
            return output - network(inputs), weights["a"]

    difference, drawn = torch.compile(step, fullgraph=True, backend="eager")(inputs)
    with network.unconditioned():
        base = network(inputs)
    assert_close(difference, network(inputs, weights={"a": drawn}) - base)


@pytest.mark.filterwarnings("ignore")
def test_the_weights_outlast_a_graph_break():
    class Broken(nn.Module):
        def __init__(self):
            super().__init__()
            self.gru, self.head = nn.GRU(3, 4, batch_first=True), nn.Linear(4, 1)

        def forward(self, x):
            return self.head(self.gru(x)[0])  # the compiler does not trace recurrent layers

    def step(network, inputs, weights):
        with network.at(weights):
            return network(inputs)

    torch.compiler.reset()
    network, inputs = trained(module=Broken()), torch.randn(3, 5, 3)
    compiled, compiled_step = (torch.compile(each, backend="eager") for each in (network, step))
    for weights in (network.draw(3), network.draw(3), {"a": 0.5}, {"a": 2.5}):
        expected = network(inputs, weights=weights)
        assert_close(compiled(inputs, weights=weights), expected)
        assert_close(compiled_step(network, inputs, weights), expected)
    assert_close(network(inputs), network(inputs, weights={"a": 1}))


def test_a_compiled_network_refuses_a_weight_out_of_range():
    torch.compiler.reset()
    with pytest.raises(InvalidInput, match="outside the trained range"):
        torch.compile(trained(), backend="eager")(torch.randn(2, 3), weights={"a": 11.0})


INPUTS, WEIGHTS = torch.linspace(-1, 1, 36).view(3, 4, 3), torch.tensor([0.1, 1, 3, 10])


def descend(network, rows):
    optimizer = torch.optim.SGD(network.parameters(), lr=0.1)
    for inputs in INPUTS:
        optimizer.zero_grad()
        network(inputs[rows], weights={"a": WEIGHTS[rows]}).square().mean().backward()
        optimizer.step()


def one_of_two_processes(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", world_size=2, rank=rank)
    network = trained(reentrant=False)
    descend(DistributedDataParallel(network), slice(2 * rank, 2 * rank + 2))
    torch.save(network.state_dict(), folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_two_processes_train_as_one_does_on_the_whole_batch(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    monkeypatch.syspath_prepend(Path(__file__).parent)
    torch.multiprocessing.spawn(one_of_two_processes, (tmp_path,), nprocs=2)
    alone = trained()
    descend(alone, slice(None))
    for rank in range(2):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), alone.state_dict())


@pytest.mark.filterwarnings("ignore")
def test_lightning_trains_and_restores_it_as_a_plain_loop_does(tmp_path):
    lightning = pytest.importorskip("lightning")

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = trained()

        def training_step(self, inputs):
            return self.network(inputs, weights={"a": WEIGHTS}).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    quiet = dict.fromkeys(
        ["logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing"], False
    )
    trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", **quiet)
    trainer.fit(Model(), DataLoader(INPUTS, batch_size=None))
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    alone = trained()
    descend(alone, slice(None))
    assert_close(Model.load_from_checkpoint(tmp_path / "last.ckpt").network.state_dict(), alone.state_dict())


def test_a_whole_network_can_be_saved_by_torch(tmp_path):
    network, inputs = trained(), torch.randn(2, 3)
    expected = network(inputs, weights={"a": [1, 5]})
    torch.save(network, tmp_path / "network.pt")
    for copy in (deepcopy(network), torch.load(tmp_path / "network.pt", weights_only=False)):
        assert_close(copy(inputs, weights={"a": [1, 5]}), expected)


def test_the_manuals_loop_learns_two_quantiles():
    page = (Path(__file__).parents[3] / "docs/conditioning.md").read_text()
    torch.manual_seed(0)
    scope = {}
    exec(*re.findall(r"```python\n(.*?)```", page, re.DOTALL), scope)
    # Of a normal distribution around 1.5, the quantiles 1/11 and 10/11.
    assert [scope["low"].item(), scope["high"].item()] == pytest.approx([1.5 - 1.335, 1.5 + 1.335], abs=0.4)
