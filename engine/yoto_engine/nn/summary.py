"""A conditioned network's account of its layers, as text."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from yoto_spec.job.weights import WeightSpace

# A longer list shows the numbered blocks of a network once, as a pattern.
_LISTED_IN_FULL = 12


def describe_ranges(space: WeightSpace) -> str:
    ranges = [
        f"{term} from {span.low:g} to {span.high:g} ({span.scale})" for term, span in space.ranges.items()
    ]
    return ", ".join(ranges) or "no ranged weight"


def summarize(
    space: WeightSpace,
    conditioned: Sequence[str],
    idle: Mapping[str, str],
    skipped: Mapping[str, str],
    added: int,
    own: int,
) -> str:
    lines = [
        f"Weights: {describe_ranges(space)}",
        f"Parameters added: {added:,}, which is {added / max(own, 1):.1%} of the module's {own:,}",
        f"Layers conditioned: {len(conditioned)}",
        *(f"  {name}" for name in _shortened(conditioned)),
    ]
    for title, reasons in (("idle", idle), ("skipped", skipped)):
        lines.append(f"Layers {title}: {len(reasons)}")
        by_reason = defaultdict(list)
        for name, reason in reasons.items():
            by_reason[reason].append(name)
        lines += [f"  {name}: {reason}" for reason, names in by_reason.items() for name in _shortened(names)]
    return "\n".join(lines)


def _shortened(names: Sequence[str]) -> list[str]:
    if len(names) <= _LISTED_IN_FULL:
        return [name or "(the module itself)" for name in names]
    patterns = {name: re.sub(r"\b\d+\b", "*", name) for name in names}
    counts = Counter(patterns.values())
    shown = [
        f"{pattern} (×{counts[pattern]})" if counts[pattern] > 1 else name
        for name, pattern in patterns.items()
    ]
    return list(dict.fromkeys(shown))
