"""Update rules. Each is a `torch.optim.Optimizer`, for a job or for a loop of your own.

A new rule is a subclass of `Rule`, a config in `yoto_spec.job.optimizers`, and an import here.
"""

from collections.abc import Iterable, Mapping

from torch import Tensor

from yoto_engine.optim.descent import SGD as SGD
from yoto_engine.optim.descent import AdaGrad as AdaGrad
from yoto_engine.optim.descent import Adam as Adam
from yoto_engine.optim.descent import Momentum as Momentum
from yoto_engine.optim.descent import Nesterov as Nesterov
from yoto_engine.optim.descent import RMSProp as RMSProp
from yoto_engine.optim.ftrl import FTRL as FTRL
from yoto_engine.optim.groups import parameter_groups
from yoto_engine.optim.muon import Muon as Muon
from yoto_engine.optim.newton import NewtonCG as NewtonCG
from yoto_engine.optim.rule import Rule as Rule
from yoto_spec.errors import InvalidInput
from yoto_spec.job.optimizers import BaseOptimizer

#: Each rule that is imported above, by the type of its config.
RULES: dict[type[BaseOptimizer], type[Rule]] = {
    rule.config: rule
    for rule in list(globals().values())
    if isinstance(rule, type) and issubclass(rule, Rule) and rule is not Rule
}


def build(
    config: BaseOptimizer,
    named_parameters: Iterable[tuple[str, Tensor]],
    lr: float,
    capturable: bool = False,
    lr_scales: Mapping[str, float] | None = None,
    members: int = 1,
) -> Rule:
    """Make a job's rule at the rate `lr`, set to carry on from the parameters as they are.

    `capturable` applies only to a rule that is `replayable`. `lr_scales` multiplies some parameters' rates.
    Each parameter holds those of `members` networks, one after another along its first axis.
    """
    kind = RULES[type(config)]
    groups = [
        group | {"members": members}
        for group in parameter_groups(config, named_parameters, lr, lr_scales or {})
    ]
    settings = config.model_dump(exclude={"lr", "groups"})
    try:
        rule = kind(groups, lr, capturable=capturable and kind.replayable, **settings)
    except ValueError as error:
        raise InvalidInput(f"optimizer: {error}") from None
    rule.anchor()
    return rule
