"""Update rules. Each is a `torch.optim.Optimizer`, for a job or for a loop of your own."""

from yoto_engine.optim.building import build
from yoto_engine.optim.descent import SGD, AdaGrad, Adam, Momentum, Nesterov, RMSProp
from yoto_engine.optim.ftrl import FTRL
from yoto_engine.optim.newton import NewtonCG
from yoto_engine.optim.rule import Rule

__all__ = ["FTRL", "SGD", "AdaGrad", "Adam", "Momentum", "Nesterov", "NewtonCG", "RMSProp", "Rule", "build"]
