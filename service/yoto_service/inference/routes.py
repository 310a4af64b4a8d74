"""What a reference such as `income@live` stands for at one moment, and the λ of its goals and presets."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable
from functools import partial

from yoto_service.base.json_text import load_json
from yoto_service.inference.single_flight import SingleFlight
from yoto_service.inference.versions import LoadedVersion
from yoto_spec.errors import InvalidInput, TooLarge
from yoto_spec.job.weights import Given
from yoto_spec.model.fronts import Front
from yoto_spec.model.goals import Goal, Resolution, resolve
from yoto_spec.model.state import ModelState
from yoto_spec.names import DEFAULT_PRESET
from yoto_spec.schema import parse

_MOST_GOALS = 1024
_LONGEST_GOAL = 16_384


def check_goal_size(goal: bytes) -> bytes:
    """Goals are the keys of caches, which must be bounded in bytes too."""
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
        self._presets: dict[str, dict[str, float]] = {}
        self._goals: OrderedDict[bytes, Resolution] = OrderedDict()
        self._resolving: SingleFlight[Resolution] = SingleFlight()

    async def defaults(self, given: Given) -> dict[str, float] | None:
        """The preset `default`, if there is one and `given` leaves it something to say."""
        if DEFAULT_PRESET not in self.state.presets or self._space.ranges.keys() <= given.keys():
            return None
        return await self.preset(DEFAULT_PRESET)

    async def preset(self, name: str) -> dict[str, float]:
        """Every term's weight."""
        if (weights := self._presets.get(name)) is None:
            try:
                weights = self._presets[name] = await self._work_out(name)
            except InvalidInput as error:
                version = f"{self.version.model}@{self.version.number}"
                raise InvalidInput(f"preset {name} does not fit {version}: {error}") from None
        return weights

    async def goal(self, text: bytes) -> Resolution:
        """A goal comes as its JSON, so that one which was seen before costs a lookup."""
        if (resolution := self._goals.get(text)) is not None:
            self._goals.move_to_end(text)
            return resolution
        check_goal_size(text)
        resolution = self._goals[text] = await self._resolving.join(text, partial(self._resolve, text))
        if len(self._goals) > _MOST_GOALS:
            self._goals.popitem(last=False)
        return resolution

    async def _resolve(self, text: bytes) -> Resolution:
        goal = parse(Goal, load_json(text, "goal"), "goal")
        front = (
            self.version.manifest.front
            if goal.evaluation is None
            else await self._evaluation(goal.evaluation)
        )
        return await self.version.goal_lane.in_thread(None, partial(resolve, goal, front))

    async def _work_out(self, name: str) -> dict[str, float]:
        preset = self.state.preset(name)
        if preset.goal:
            return (await self.goal(preset.goal.model_dump_json().encode())).weights
        given = preset.weights or {}
        resolved = self._space.resolve(
            given, 1, None if name == DEFAULT_PRESET else await self.defaults(given)
        )
        return {term: weight for term, weight in resolved.items() if not isinstance(weight, list)}
