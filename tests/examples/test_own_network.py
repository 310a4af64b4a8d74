"""The manual's way from a notebook to a server, run as it is written."""

from pathlib import Path
from re import DOTALL, findall
from statistics import NormalDist

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from tests.support.stack import shared_stack

PAGE = Path(__file__).parents[2] / "docs/own-task.md"


def noisy_line(rows):
    x = torch.rand(rows, 1)
    return DataLoader(TensorDataset(x, 3 * x + torch.randn(rows, 1)), batch_size=64, shuffle=True)


def test_the_server_answers_over_grpc_as_the_notebook_does(tmp_path, monkeypatch):
    torch.manual_seed(0)
    stack = shared_stack()
    monkeypatch.chdir(tmp_path)
    names = {
        "module": nn.Sequential(nn.Linear(1, 32), nn.ReLU(), nn.Linear(32, 1)),
        "loader": noisy_line(4000),
        "test_loader": noisy_line(500),
        "x": torch.rand(5, 1),
    }
    program = "".join(findall(r"```python\n(.*?)```", PAGE.read_text(), DOTALL))
    program = program.replace("http://127.0.0.1:8000", stack.url).replace("127.0.0.1:50051", stack.grpc)
    exec(program, names)

    served = names["reply"].outputs["output"].item()
    assert served == pytest.approx(names["model"].predict([[0.5]], {"under": 9}).item(), abs=1e-4)
    assert served == pytest.approx(1.5 + NormalDist().inv_cdf(0.9), abs=0.2)
    assert names["measured"].front.rows == 500
