"""Random concurrent changes to a model `m`, and a simple imitation of the store to judge them by.

Versions come in two kinds, whose weight `under` goes up to 3 or to 10. A preset of 5 fits only the second.
"""

import copy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from itertools import permutations
from threading import Barrier

from tests.support.bundles import demand_bundle
from tests.support.serving import publish
from yoto_spec.errors import Conflict, InvalidInput, NotFound
from yoto_spec.job.weights import Range
from yoto_spec.model.manifest import Bundle


@cache
def bundle_up_to(high):
    bundle = demand_bundle()
    space = bundle.manifest.space
    under = space.terms["under"].model_copy(update={"weight": Range(low=0.1, high=high)})
    narrowed = type(space)(terms=space.terms | {"under": under})
    return Bundle(bundle.manifest.model_copy(update={"space": narrowed}), bundle.files)


@dataclass
class Imitation:
    """Each alias and preset is a stack of its values, in which None stands for a deletion."""

    #: The highest weight that each version takes.
    versions: dict = field(default_factory=dict)
    stacks: dict = field(default_factory=dict)
    published: int = 0

    def value(self, name):
        return (self.stacks.get(name) or [None])[-1]

    def values(self, *names):
        return {name: self.value(name) for name in names if self.value(name) is not None}

    @property
    def aliases(self):
        return self.values("live", "trial")

    @property
    def presets(self):
        return self.values("p", "q")

    def apply(self, kind, name=None, value=None, expect=None):
        """Make a change if it is allowed, and say whether it was."""
        if kind == "publish":
            self.published += 1
            if not self.versions:
                self.stacks = {"live": [self.published]}
            self.versions[self.published] = value
            return True
        if not self.versions:
            return False
        if kind == "delete model":
            self.versions, self.stacks = {}, {}
            return True
        if kind == "delete version":
            return value not in self.aliases.values() and self.versions.pop(value, None) is not None
        if kind == "set" and value == self.value(name):
            return True
        if expect is not None and expect != (self.value(name) or 0):
            return False
        stack = self._changed_stack(kind, name, value)
        if stack is None or (stack[-1] is not None and not self._is_safe(name, stack[-1])):
            return False
        self.stacks[name] = stack
        return True

    def _changed_stack(self, kind, name, value):
        stack = self.stacks.get(name, [])
        if kind == "set":
            return [*stack, value]
        if kind == "delete":
            return [*stack, None] if name != "live" and self.value(name) is not None else None
        for index in reversed(range(len(stack) - 1)):
            if stack[index] is not None and (name in "pq" or stack[index] in self.versions):
                return stack[: index + 1]
        return None

    def _is_safe(self, name, value):
        if name in "pq":
            old = self.value(name)
            return all(
                value <= self.versions[version]
                for alias, version in self.aliases.items()
                if alias == "live" or (old is not None and old <= self.versions[version])
            )
        if value not in self.versions:
            return False
        return name not in self.aliases or max(self.presets.values(), default=0) <= self.versions[value]


def draw_change(random, model):
    version = random.choice([*model.versions, model.published + 1][-5:])
    alias, preset = random.choice(["live", "live", "trial"]), random.choice("pq")
    expect = random.choice([None, model.value(alias) or 0])
    changes = {
        ("publish", None, random.choice([3, 10])): 10,
        ("set", alias, version, expect): 25,
        ("rollback", alias, None, expect): 12,
        ("delete", alias, None, expect): 3,
        ("set", preset, random.choice([1, 2, 5, 5])): 20,
        ("rollback", preset): 8,
        ("delete", preset): 10,
        ("delete version", None, version): 11,
        ("delete model",): 1,
    }
    return random.choices(list(changes), changes.values())[0] if model.versions else next(iter(changes))


def send(client, models, kind, name=None, value=None, expect=None):
    """Make a change through the API, or publish as a worker would. Says whether it was accepted."""
    if kind == "publish":
        return bool(publish(models, "m", bundle_up_to(value)))
    path = f"/v1/models/m/{'presets' if name in ('p', 'q') else 'aliases'}/{name}"
    request = {
        "set": ("PUT", path, {"weights": {"under": value}} if name in ("p", "q") else {"version": value}),
        "rollback": ("POST", f"{path}/rollback", None),
        "delete": ("DELETE", path, None),
        "delete version": ("DELETE", f"/v1/models/m/versions/{value}", None),
        "delete model": ("DELETE", "/v1/models/m", None),
    }[kind]
    try:
        # The client's own methods always state what they expect, and here some changes must not.
        client._send(*request, params={"expect": expect, "force": kind == "delete model"})
    except (Conflict, InvalidInput, NotFound):
        return False
    return True


def observed(models):
    """What the store holds now. Every version is read whole."""
    try:
        state = models.state("m")
    except NotFound:
        return {}, {}, {}
    return (
        {number: models.load("m", number).manifest.space.ranges["under"].high for number in state.versions},
        state.summary().aliases,
        {name: preset.weights["under"] for name, preset in state.presets.items()},
    )


def race(random, candidates, clients, models):
    """Send one change through each client at once, and find the orders that explain what happened.

    Several orders may leave the same values on different stacks, so this takes and gives a list of them.
    """
    changes = [draw_change(random, candidates[0]) for _ in clients]
    start = Barrier(len(clients))

    def run(client, change):
        start.wait()
        return send(client, models, *change)

    with ThreadPoolExecutor(len(clients)) as pool:
        outcomes = list(zip(changes, pool.map(run, clients, changes), strict=True))
    found, explained = observed(models), []
    for candidate in candidates:
        for order in permutations(outcomes):
            model = copy.deepcopy(candidate)
            fits = all(model.apply(*change) == accepted for change, accepted in order)
            if fits and (model.versions, model.aliases, model.presets) == found and model not in explained:
                explained.append(model)
    assert explained, f"no order of {outcomes} leads from {candidates} to {found}"
    return explained
