"""What a reference such as `income@live` stands for at one moment, and the λ of its goals and presets."""

from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import Any

from yoto_service.base.json_text import load_json
from yoto_service.inference.answers import Choice
from yoto_service.inference.single_flight import SingleFlight
from yoto_service.inference.versions import LoadedVersion
from yoto_spec.api.requests import Request, goal_json
from yoto_spec.errors import InvalidInput, TooLarge
from yoto_spec.job.weights import Given
from yoto_spec.model.fronts import Front
from yoto_spec.model.goals import Goal, Resolution, resolve
from yoto_spec.model.state import ModelState
from yoto_spec.names import DEFAULT_PRESET
from yoto_spec.schema import parse

_MOST_CACHED = 1024
_LONGEST_GOAL = 16_384


def check_goal_size(goal: bytes) -> bytes:
    """Refuse a very long goal. Goals are the keys of caches, which must be bounded in bytes too."""
    if len(goal) > _LONGEST_GOAL:
        raise TooLarge(f"goal is longer than {_LONGEST_GOAL:,} bytes; drop some of its limits")
    return goal


class Route:
    """A version with the presets of the same moment. Any change makes a new route, with empty caches."""

    def __init__(
        self, version: LoadedVersion, state: ModelState, evaluation: Callable[[str], Awaitable[Front]]
    ) -> None:
        self.version = version
        self.state = state
        self._evaluation = evaluation
        self._space = version.manifest.space
        self._ranged_terms = frozenset(self._space.ranges)
        self._choices: dict[Hashable, Choice] = {}
        self._goals: dict[bytes, Resolution] = {}
        self._resolving: SingleFlight[Resolution] = SingleFlight()

    def known_choice(self, request: Request) -> Choice | None:
        """The request's choice of λ, if an earlier request made the same."""
        return self._choices.get(self._choice_key(request))

    async def choose(self, request: Request) -> Choice:
        """Work out a request's choice of λ, which may mean resolving a goal."""
        defaults: dict[str, float] | None
        if request.goal is not None:
            label = "goal"
            defaults = (await self.goal(goal_json(request.goal))).weights
        elif request.preset is not None:
            label = f"preset:{request.preset}"
            defaults = await self.preset(request.preset)
        else:
            label = "weights" if request.weights else "default"
            defaults = await self.defaults(request.weights or {})
        choice = Choice(label, defaults, self.state.logging)
        _make_room(self._choices)
        return self._choices.setdefault(self._choice_key(request), choice)

    async def defaults(self, given: Given) -> dict[str, float] | None:
        """The weights of the preset `default`, if there is one and `given` leaves out a term."""
        if DEFAULT_PRESET not in self.state.presets or self._ranged_terms.issubset(given):
            return None
        return await self.preset(DEFAULT_PRESET)

    async def preset(self, name: str) -> dict[str, float]:
        """Every term's weight under a preset."""
        preset = self.state.preset(name)
        if followed := preset.followed_weights(self.version.number):
            return followed
        try:
            if preset.goal:
                return (await self.goal(preset.goal.model_dump_json().encode())).weights
            given = preset.weights or {}
            defaults = None if name == DEFAULT_PRESET else await self.defaults(given)
            resolved = self._space.resolve(given, 1, defaults)
        except InvalidInput as error:
            version = f"{self.version.model}@{self.version.number}"
            raise InvalidInput(f"preset {name} does not fit {version}: {error}") from None
        return {term: weight for term, weight in resolved.items() if not isinstance(weight, list)}

    async def goal(self, text: bytes) -> Resolution:
        """Resolve a goal. It comes as its JSON, so that one which was seen before costs only a lookup."""
        if (resolution := self._goals.get(check_goal_size(text))) is None:
            resolution = await self._resolving.join(text, partial(self._resolve, text))
        return resolution

    async def _resolve(self, text: bytes) -> Resolution:
        goal = parse(Goal, load_json(text, "goal"), "goal")
        front = self.version.manifest.front
        if goal.evaluation is not None:
            front = await self._evaluation(goal.evaluation)
        resolution = await self.version.goal_executor.in_thread(None, partial(resolve, goal, front))
        _make_room(self._goals)
        self._goals[text] = resolution
        return resolution

    def _choice_key(self, request: Request) -> Hashable:
        """All that `choose` looks at."""
        given = request.weights or ()
        goal = None if request.goal is None else goal_json(request.goal)
        return goal, request.preset, bool(given), self._ranged_terms.issubset(given)


def _make_room(cache: dict[Any, Any]) -> None:
    """Drop a full cache's oldest entry."""
    if len(cache) >= _MOST_CACHED:
        del cache[next(iter(cache))]
