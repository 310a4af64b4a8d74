"""Checks that a change to an alias, a preset or an evaluation breaks no call that works today."""

from contextlib import suppress
from functools import partial

from anyio import to_thread

from yoto_engine.formats.ports import port_type
from yoto_service.inference.routes import Route
from yoto_service.management.comparison import Verdict, compare_versions, no_better_than_constant
from yoto_service.management.context import Context
from yoto_spec.errors import Conflict, InvalidInput, NotFound, Unreadable, quote
from yoto_spec.model.fronts import Front
from yoto_spec.model.goals import front_named, resolve
from yoto_spec.model.manifest import Manifest
from yoto_spec.model.state import Change, ModelState
from yoto_spec.names import DEFAULT_PRESET, LIVE


async def route_to(api: Context, state: ModelState, version: int) -> Route:
    """The route that callers of a version would get in this state. Checks use it, as serving does."""
    ref = f"{state.name}@{version}"
    return Route(await api.inference.load(ref), state, partial(api.inference.front, ref))


async def check_preset(api: Context, state: ModelState, change: Change) -> None:
    """A preset must fit the live version, and any other that an alias names and that it fits today."""
    if change.follow and state.logging is None:
        raise Conflict(
            f"follow: model {state.name} logs no predictions; start with `yoto models log {state.name}`"
        )
    if change.follow:
        space = (await to_thread.run_sync(api.models.manifest, state.name, state.version())).space
        if not space.ranges or space.sampling == "one_hot":
            raise InvalidInput("follow: the model has no range of weights to move along; train it with one")
    changed = state.after([change])
    for alias in state.aliases.values():
        try:
            if alias.name == LIVE or await _is_served(api, state, alias.version, change.name):
                route = await route_to(api, changed, alias.version)
                await route.preset(change.name)
        except NotFound as error:
            raise InvalidInput(f"goal.evaluation: {error}") from None


async def _is_served(api: Context, state: ModelState, version: int, preset: str) -> bool:
    """Whether a version's callers may rely on a preset, or on there being no `default`."""
    try:
        route = await route_to(api, state, version)
        if preset != DEFAULT_PRESET or preset in state.presets:
            await route.preset(preset)
    except (InvalidInput, NotFound, Unreadable):
        return False
    return True


async def check_move(api: Context, state: ModelState, change: Change) -> None:
    """Refuse to move an alias to a version that misses a preset or, except in a rollback, has other ports."""
    alias, version = change.name, change.version
    try:
        route = await route_to(api, state, version)
    except Unreadable as error:
        raise Conflict(f"version: {error}") from None
    if alias not in state.aliases:  # a new alias has no callers to break
        return
    current = state.version(alias)
    obstacles = []
    if change.action != "rollback":
        with suppress(Unreadable):  # leaving a damaged version breaks nothing
            before = await to_thread.run_sync(api.models.manifest, state.name, current)
            obstacles += _changed_ports(before, route.version.manifest)
    for name in state.presets:
        try:
            await route.preset(name)
        except InvalidInput as error:
            obstacles.append(str(error))
        except NotFound as error:
            obstacles.append(f"preset {name} rests on an evaluation, and {error}")
    if obstacles:
        raise Conflict(
            f"version: moving {alias} from {current} to {version} would break its callers: "
            f"{'. Also, '.join(obstacles[:10])}. Put that right, or move it anyway with force"
        )


async def check_quality(api: Context, state: ModelState, change: Change) -> list[str]:
    """Refuse to move an alias to a version that is clearly worse. Gives notes on what was compared."""
    if change.name not in state.aliases:
        return []
    current, version = state.version(change.name), change.version
    manifest = await to_thread.run_sync(api.models.manifest, state.name, version)
    verdict = Verdict(list(no_better_than_constant(manifest.front)))
    has_aims = any(preset.goal or manifest.task == "supervised" for preset in state.presets.values())
    if not has_aims:
        verdict.notes.append(
            f"Versions {current} and {version} were not compared: no preset says what to aim for."
        )
    elif not verdict.objections:
        verdict = await api.torch.run(lambda: compare_versions(api, state, current, version))
    if verdict.objections:
        raise Conflict(
            f"version: moving {change.name} from {current} to {version} would give worse answers: "
            f"{'. Also, '.join(verdict.objections[:10])}. Keep {current}, or move it anyway with force"
        )
    return verdict.notes


def check_evaluation(state: ModelState, version: int, name: str, fronts: dict[str, Front]) -> None:
    """Refuse to replace an evaluation with one on which a preset that rests on it cannot be met."""
    if name not in state.versions[state.version(version)].evaluations:
        return
    for preset in state.presets.values():
        if preset.goal and (rests_on := preset.goal.evaluation or "").partition("/")[0] == name:
            try:
                resolve(preset.goal, front_named(rests_on, lambda _: fronts))
            except (InvalidInput, NotFound) as error:
                raise Conflict(
                    f"name: preset {preset.name} rests on {name}, and fails on these rows ({error}). "
                    "Change the preset, or evaluate under another name"
                ) from None


def _changed_ports(before: Manifest, after: Manifest) -> list[str]:
    if missing := [name for name in before.operations if name not in after.operations]:
        return [f"it has no operation {missing[0]}"]
    old, new = (_inputs(manifest, list(before.operations)) for manifest in (before, after))
    gave, gives = (_outputs(manifest, list(before.operations)) for manifest in (before, after))
    changes = {
        "it takes the inputs": new - old,
        "it no longer takes the inputs": old - new,
        "it no longer gives the outputs": gave - gives,
    }
    return [f"{what} {_listed(sorted(names))}" for what, names in changes.items() if names]


def _listed(names: list[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def _outputs(manifest: Manifest, operations: list[str]) -> set[str]:
    """Describe the outputs. Callers find a class's probability by its position, so classes count too."""
    return {
        quote(port.name) + (f" (over {', '.join(map(quote, port.labels))})" if port.labels else "")
        for operation in operations
        for port in manifest.operations[operation].outputs
    }


def _inputs(manifest: Manifest, operations: list[str]) -> set[str]:
    """Describe the inputs by their names and types."""
    return {
        f"{quote(port.name)} ({port_type(port).describe()})"
        for operation in operations
        for port in manifest.operations[operation].inputs
    }
