"""What every rule promises, in a job and in a loop of one's own."""

import io
import subprocess
import sys
from copy import deepcopy
from functools import partial

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import parameters_to_vector

from yoto_engine.optim import FTRL, RULES, SGD, Adam, Momentum, NewtonCG, build
from yoto_spec.errors import InvalidInput
from yoto_spec.job.optimizers import AdamConfig, FTRLConfig, SGDConfig

every_rule = pytest.mark.parametrize("config", RULES)
first_order = pytest.mark.parametrize("config", [config for config, rule in RULES.items() if rule.replayable])

X = torch.randn(512, 4, generator=torch.Generator().manual_seed(0))
Y = (X[:, :1] * X[:, 1:2]).tanh() + X[:, 2:3]


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 1))


def train(model, rule, steps):
    for step in steps:
        rows = slice(step % 8, None, 8)
        rule.minimize(lambda rows=rows: (model(X[rows]) - Y[rows]).square().mean())
    return parameters_to_vector(model.parameters())


def started(config, seed=0, capturable=False, **settings):
    model = network(seed)
    return model, build(config(**settings), model.named_parameters(), config.typical_lr, capturable)


@every_rule
def test_trains_a_relu_network_on_minibatches_at_its_typical_rate(config):
    model, rule = started(config)
    train(model, rule, range(300))
    # No linear model gets below 0.25.
    assert (model(X) - Y).square().mean() < 0.2


@every_rule
@pytest.mark.parametrize("capturable", [False, True])
def test_resumes_bit_for_bit_from_its_tensors(config, capturable):
    model, rule = started(config, 0, capturable, weight_decay=0.01)
    train(model, rule, range(5))
    saved = safetensors.torch.load(safetensors.torch.save(rule.tensors()))
    other, resumed = started(config, 1, capturable, weight_decay=0.01)
    other.load_state_dict(model.state_dict())
    for name, tensor in resumed.tensors().items():
        tensor.copy_(saved[name])
    assert torch.equal(train(other, resumed, range(5, 10)), train(model, rule, range(5, 10)))


@every_rule
@pytest.mark.parametrize("capturable", [False, True])
def test_resumes_bit_for_bit_from_a_state_dict_or_a_copy(config, capturable):
    model, rule = started(config, 0, capturable)
    rule.set_lr(config.typical_lr / 3)
    train(model, rule, range(5))
    torch.save(rule.state_dict(), file := io.BytesIO())
    other, resumed = started(config, 1, capturable)
    other.load_state_dict(model.state_dict())
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    runs = [(other, resumed), deepcopy((model, rule)), (model, rule)]
    loaded, copied, unbroken = (train(*run, range(5, 10)) for run in runs)
    assert torch.equal(loaded, unbroken)
    assert torch.equal(copied, unbroken)


@first_order
def test_a_recorded_step_replays_with_a_changing_rate(config):
    """Like a CUDA graph, a trace runs no Python and refuses a read by the host."""
    settings = {
        "weight_decay": 0.1,
        "l1": 0.01,
        "clip_norm": 1,
        "groups": [{"match": "2.*", "lr_scale": 0.5}],
    }
    (model, rule), (twin, eager) = (
        started(config, 0, capturable, **settings) for capturable in (True, False)
    )
    for each in (*model.parameters(), *twin.parameters()):
        each.grad = torch.ones_like(each)
    replay = make_fx(lambda: rule.step())()
    eager.step()
    for rate in (0.03, 0.01, 0.02):
        for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
            theirs.grad.copy_(ours.grad.normal_())
        rule.set_lr(rate)
        eager.set_lr(rate)
        with torch.no_grad():
            replay()
        eager.step()
    assert "_local_scalar_dense" not in replay.code
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


@pytest.mark.parametrize("config", [each for each in RULES if each().kind not in ("ftrl", "newton_cg")])
def test_l1_finds_the_lasso_solution_with_exact_zeros(config):
    target, theta = torch.tensor([1.0, -0.8, 0.1, -0.2, 0.0]), torch.full((5,), 0.3, requires_grad=True)
    rule = RULES[config]([theta], l1=0.3)
    for step in range(400):
        rule.set_lr((0.5 if config().kind == "adagrad" else 0.05) * (1 - step / 400))
        rule.minimize(lambda: (theta - target).square().sum() / 2)
    assert theta[:2].tolist() == pytest.approx([0.7, -0.5], abs=0.005)
    assert theta[2:].tolist() == [0, 0, 0]


@first_order
def test_l1_does_not_wipe_out_weights_that_have_no_gradient_yet(config):
    theta = torch.ones(2, 2, requires_grad=True)
    build(config(l1=0.001), [("weight", theta)], 0.01).minimize(lambda: 0 * theta.sum())
    assert theta.min() > 0.97


@every_rule
def test_weight_decay_is_decoupled_and_skips_biases(config):
    model = network()
    before = deepcopy(model)
    build(config(weight_decay=0.5), model.named_parameters(), 0.1).minimize(lambda: 0 * model(X).sum())
    torch.testing.assert_close(model[0].weight, 0.95 * before[0].weight)
    torch.testing.assert_close(model[0].bias, before[0].bias)


@every_rule
def test_in_ones_own_loop_a_rule_moves_a_network_as_in_a_job(config):
    """That takes skipping the biases in the penalties and, for FTRL, keeping weights that are loaded late."""
    settings = {"weight_decay": 0.1, "l1": 0 if RULES[config] is NewtonCG else 0.001}
    model, rule = started(config, **settings)
    other = network(seed=1)
    own = RULES[config](other.parameters(), config.typical_lr, **settings)
    other.load_state_dict(model.state_dict())
    torch.testing.assert_close(train(other, own, range(3)), train(model, rule, range(3)), atol=1e-4, rtol=0)


def test_a_group_that_sets_its_own_decay_applies_it_to_biases_too():
    model = network()
    bias = model[0].bias.detach().clone()
    SGD([{"params": model.parameters(), "weight_decay": 0.5}], 0.1).minimize(lambda: 0 * model(X).sum())
    torch.testing.assert_close(model[0].bias, 0.95 * bias)


@pytest.mark.parametrize("capturable", [False, True])
def test_adam_moves_a_parameter_that_is_unfrozen_late_as_torchs_does(capturable):
    def after(make):
        model = network().requires_grad_(False)
        optimizer = make(model.parameters(), lr=0.01)
        for step in range(60):
            model[2].requires_grad_(step != 55)
            model[0].requires_grad_(step >= 50)
            if step == 53:
                model, optimizer = deepcopy((model, optimizer))
            optimizer.zero_grad()
            (model(X) - Y).square().mean().backward()
            optimizer.step()
        return model.state_dict()

    torch.testing.assert_close(after(partial(Adam, capturable=capturable)), after(torch.optim.Adam))


def test_a_state_dict_without_counts_of_missed_steps_loads():
    (model, rule), (other, resumed) = started(AdamConfig), started(AdamConfig)
    train(model, rule, range(3))
    saved = deepcopy(rule.state_dict())
    for state in saved["state"].values():
        del state["missed"]
    other.load_state_dict(model.state_dict())
    resumed.load_state_dict(saved)
    assert torch.equal(train(other, resumed, range(3)), train(model, rule, range(3)))


def test_ftrl_in_a_job_starts_from_the_initial_weights():
    model, rule = started(FTRLConfig, l2=0.3, beta=0.1)
    rule.minimize(lambda: 0 * model(X).sum())
    torch.testing.assert_close(model.state_dict(), network().state_dict())


def test_anchored_ftrl_reaches_the_lasso_solution_from_anywhere():
    theta, target = torch.tensor([2.0, -2.0, 1.0], requires_grad=True), torch.tensor([1.0, 0.1, -0.6])
    rule = RULES[FTRLConfig]([theta], 2.0, l1=0.25)
    rule.anchor()
    for _ in range(500):
        rule.minimize(lambda: (theta - target).square().sum() / 2)
    assert theta.tolist() == [pytest.approx(0.75, abs=0.01), 0, pytest.approx(-0.35, abs=0.01)]


@first_order
def test_parameters_without_a_gradient_stay_and_do_not_disturb_the_others(config):
    def after(used, given):
        theta = [torch.full((size,), 1.0, requires_grad=True) for size in (2, 3, 4, 5)]
        rule = RULES[config]([theta[index] for index in given], 0.1, weight_decay=0.1, l1=0.01)
        for _ in range(3):
            rule.minimize(lambda: sum(index * theta[index].square().sum() for index in used))
        return theta

    torch.testing.assert_close(after([0, 2, 3], given=range(4)), after([0, 2, 3], given=[0, 2, 3]))


def test_clipping_is_global_and_groups_keep_their_proportion():
    a, b = (torch.zeros(1, requires_grad=True) for _ in range(2))
    rule = SGD([{"params": [a]}, {"params": [b], "lr": 0.2}], lr=0.1, clip_norm=1)
    rule.set_lr(1)
    rule.minimize(lambda: (30 * a + 40 * b).sum())
    assert (a.item(), b.item()) == pytest.approx((-0.6, -1.6))


def test_later_groups_win_and_can_penalise_biases():
    groups = [{"match": "2.*", "lr_scale": 3, "l1": 0.5}, {"match": "*.bias", "l1": 0.25}]
    model, rule = started(SGDConfig, weight_decay=0.1, groups=groups)
    names = {each: name for name, each in model.named_parameters()}
    assert {
        names[each]: (group["lr_scale"], group["weight_decay"], group["l1"])
        for group in rule.param_groups
        for each in group["params"]
    } == {"0.weight": (1, 0.1, 0), "0.bias": (1, 0, 0.25), "2.weight": (3, 0.1, 0.5), "2.bias": (3, 0, 0.25)}


def test_a_group_that_matches_nothing_is_refused():
    with pytest.raises(InvalidInput, match=r"optimizer\.groups\.0\.match.*'0\.weight'"):
        started(AdamConfig, groups=[{"match": "0.wieght"}])


def test_idle_moments_never_become_subnormal():
    theta = torch.zeros(1)
    rule = Momentum([theta], 1)
    for step in range(1000):
        theta.grad = torch.tensor([float(step == 0)])
        rule.step()
        assert not 0 < rule.state[theta]["m"].item() < torch.finfo().tiny


def test_step_takes_a_closure_and_runs_hooks():
    theta, seen = torch.ones(1, requires_grad=True), []
    rule = Adam([theta])
    rule.register_step_post_hook(lambda *_: seen.append(theta.item()))

    def closure():
        (loss := 5 * theta.sum()).backward()
        return loss

    assert rule.step(closure) == 5
    assert seen == pytest.approx([0.999])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda p: SGD([p], lr=-1), "lr: should be greater than 0"),
        (lambda p: Momentum([p], beta=1), "beta: should be less than 1"),
        (lambda p: Adam([p], beta=0.9), "did you mean 'betas'"),
        (lambda p: Adam([{"params": [p], "eps": -1}]), "eps"),
        (lambda p: Adam([{"params": [p], "clip_norm": 1}]), "all groups together"),
        (lambda p: Adam([p, torch.zeros(1).double()]), "one device and dtype"),
        (lambda p: Adam([torch.zeros(1).half()]), "autocast"),
        (lambda p: Adam([p]).load_state_dict(Momentum([p]).state_dict()), "another rule"),
        (
            lambda p: SGD([p]).minimize(
                lambda: nn.functional.embedding(torch.tensor(0), p, sparse=True).sum()
            ),
            "sparse=False",
        ),
        (lambda p: (rule := FTRL([p]), rule.set_lr(0), rule.minimize(p.sum)), "keep it constant"),
        (lambda p: NewtonCG([p], capturable=True), "cannot be captured"),
        (lambda p: NewtonCG([p]).step(), r"step\(closure\)"),
        (lambda p: NewtonCG([p]).step(lambda: p.sum().backward()), "take backward"),
    ],
)
def test_misuse_is_refused(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse(torch.ones(2, 2, requires_grad=True))


def test_training_does_not_import_the_compiler():
    program = (
        "import sys, torch; from yoto_engine.optim import Adam; p = torch.ones(1, requires_grad=True);"
        "rule = Adam([p], clip_norm=1); rule.minimize(p.sum); rule.zero_grad();"
        "assert 'torch._dynamo' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
