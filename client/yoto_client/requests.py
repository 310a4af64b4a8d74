"""A call's arguments as protobuf messages."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from numbers import Real

from google.protobuf.json_format import ParseDict
from pydantic_core import from_json

from yoto.v1 import inference_pb2 as pb
from yoto_client.inputs import Inputs, columns_of, put_inputs
from yoto_spec.api.requests import GoalLike, Request, Weights, goal_json
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.model.goals import Goal
from yoto_spec.schema import parse


def predict_message(request: Request) -> pb.PredictRequest:
    message = pb.PredictRequest(
        model=request.model, operation=request.operation or "", preset=request.preset or ""
    )
    put_inputs(message, columns_of(request.inputs))
    for term, weight in _terms(request.weights).items():
        if isinstance(weight, list | tuple) or getattr(weight, "ndim", None):
            message.row_weights[term].values.extend([_weight(term, each) for each in weight])
        else:
            message.weights[term] = _weight(term, weight)
    if request.goal is not None:
        message.goal.CopyFrom(_goal_message(goal_json(request.goal)))
    return message


def sweep_message(
    model: str,
    inputs: Inputs,
    weights: Sequence[Weights] | None,
    term: str | None,
    steps: int | None,
    operation: str | None,
) -> pb.SweepRequest:
    if weights is not None and (isinstance(weights, Mapping) or not len(weights)):
        raise InvalidInput(f"weights is {quote(weights)}; give a list with one {{term: weight}} for each λ")
    message = pb.SweepRequest(model=model, operation=operation or "", term=term or "", steps=steps)
    put_inputs(message, columns_of(inputs))
    for point in weights or ():
        message.points.add(weights={name: _weight(name, weight) for name, weight in _terms(point).items()})
    return message


def resolve_message(model: str, goal: GoalLike) -> pb.ResolveRequest:
    return pb.ResolveRequest(model=model, goal=_goal_message(goal_json(goal)))


@lru_cache(256)
def _goal_message(text: bytes) -> pb.Goal:
    goal = parse(Goal, from_json(text, allow_inf_nan=True), "goal")
    return ParseDict(goal.model_dump(exclude_none=True), pb.Goal())


def _terms(weights: Weights | None) -> Weights:
    if not isinstance(weights, dict | Mapping | None):
        raise InvalidInput(f"weights is {quote(weights)}; give {{term: weight}}")
    return weights or {}


def _weight(term: str, weight: object) -> float:
    if isinstance(weight, bool) or not isinstance(weight, float | int | Real):
        raise InvalidInput(f"weights.{term} is {quote(weight)}; give a number")
    return float(weight)
