"""Which layers of a module get FiLM, and why the others do not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import pairwise

from torch import nn

from yoto_engine.nn.film import WIDTH, Film
from yoto_engine.nn.folding import FixedFilm
from yoto_engine.nn.layers import (
    BATCH_NORMS,
    CONVOLUTIONS,
    INSTANCE_NORMS,
    NORMS,
    RECURRENT,
    channels_of,
    scales_of,
    shifts_of,
)
from yoto_spec.errors import InvalidInput, quote, suggest

#: Glob patterns of submodule names. A pattern also covers all that lies inside what it matches.
Patterns = str | Sequence[str] | None

# FiLM may add this share to a module's parameters, or this number if that is more.
_PARAMETER_SHARE, _PARAMETER_ALLOWANCE = 0.02, 250_000
_NARROWEST = 4
# Undamped, FiLM moves faster than the filters that it acts on can follow.
_CONVOLUTION_DAMPING = 0.1
# A pair of matrices is a low-rank adapter if both outer sizes are this many times the inner one.
_LOW_RANK = 4


@dataclass
class Placement:
    #: The layers that get FiLM, and whether it shifts as well as scales.
    chosen: dict[str, bool] = field(default_factory=dict)
    #: The other layers, with the reason.
    skipped: dict[str, str] = field(default_factory=dict)


def place(module: nn.Module, include: Patterns, exclude: Patterns) -> Placement:
    included, excluded = _covered(module, include, "include"), _covered(module, exclude, "exclude")
    # Naming a layer itself, and not only something around it, overrides the rules about its kind.
    named = set(_matching(module, [each for each in _listed(include) if not each.endswith("*")]))
    frozen = frozen_modules(module)
    layers = {name: layer for name, layer in module.named_modules() if channels_of(layer)}
    adapters = _low_rank_pairs(list(layers.values()))
    embeddings = {id(each.weight) for each in module.modules() if isinstance(each, nn.Embedding)}

    def reason_to_skip(layer: nn.Module) -> str | None:
        if layer in excluded:
            return "exclude names it"
        if include is not None and layer not in included:
            return "include does not name it"
        if include is None and layer in frozen:
            return "frozen"
        if not channels_of(layer):
            return "FiLM does not follow this kind of layer"
        if layer in named:
            return None
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
            return "an embedding"
        if any(id(parameter) in embeddings for parameter in layer.parameters(recurse=False)):
            return "it shares its weight with an embedding"
        if layer in adapters.values():
            return "the first half of its low-rank adapter is conditioned"
        return None

    placement = Placement()
    following = dict(pairwise(layers.values()))
    parts = {part for layer in layers.values() for part in layer.modules() if not channels_of(part)}
    for name, layer in module.named_modules():
        if layer in parts or (name not in layers and not list(layer.parameters(recurse=False))):
            continue
        if layer not in frozen:
            _check_statistics(name, layer)
        reason, after = reason_to_skip(layer), following.get(layer)
        if reason is None and after and _is_norm_of(after, layer) and reason_to_skip(after) is None:
            reason = "the norm after it is conditioned"
        if reason is None:
            placement.chosen[name] = layer not in adapters and _can_hold_shift(layer)
        else:
            placement.skipped[name] = reason
    return placement


def code_width(module: nn.Module, placement: Placement) -> int:
    """The widest code at which FiLM stays a small part of the network."""
    rows = 0
    for name, shifts in placement.chosen.items():
        layer = module.get_submodule(name)
        rows += scales_of(layer) + (shifts_of(layer) if shifts else 0)
    allowed = max(_PARAMETER_SHARE * count_parameters(module), _PARAMETER_ALLOWANCE)
    width = WIDTH
    while rows * width > allowed and width > _NARROWEST:
        width //= 2
    return width


def damping(module: nn.Module, width: int) -> float:
    """What the code is multiplied by. A narrower one is larger, so that FiLM learns as fast."""
    has_convolutions = any(isinstance(layer, CONVOLUTIONS) for layer in module.modules())
    return (_CONVOLUTION_DAMPING if has_convolutions else 1.0) * WIDTH / width


def count_parameters(module: nn.Module) -> int:
    """Those of lazy layers count once they exist."""
    return sum(each.numel() for each in module.parameters() if not nn.parameter.is_lazy(each))


def frozen_modules(module: nn.Module) -> set[nn.Module]:
    """Each submodule that has parameters and trains none, apart from FiLM's, and all that lies inside it."""
    films = [each for each in module.modules() if isinstance(each, Film | FixedFilm)]
    added = {id(parameter) for film in films for parameter in film.parameters()}
    frozen: set[nn.Module] = set()
    for part in module.modules():
        if part not in frozen:
            own = [parameter for parameter in part.parameters() if id(parameter) not in added]
            if own and not any(parameter.requires_grad for parameter in own):
                frozen.update(part.modules())
    return frozen


def _listed(patterns: Patterns) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns or ())


def _matching(module: nn.Module, patterns: list[str]) -> Iterator[nn.Module]:
    for name, part in module.named_modules(remove_duplicate=False):
        if any(fnmatchcase(name, pattern) for pattern in patterns):
            yield part


def _covered(module: nn.Module, patterns: Patterns, argument: str) -> set[nn.Module]:
    covered: set[nn.Module] = set()
    for pattern in _listed(patterns):
        if not (matches := list(_matching(module, [pattern]))):
            names = [name for name, _ in module.named_modules() if name]
            raise InvalidInput(
                f"{argument}: no submodule matches {quote(pattern)}; {suggest(pattern, names)}"
            )
        covered.update(part for match in matches for part in match.modules())
    return covered


def _low_rank_pairs(layers: list[nn.Module]) -> dict[nn.Module, nn.Module]:
    """The two matrices of each LoRA adapter. The few channels between them carry the whole update."""
    pairs: dict[nn.Module, nn.Module] = {}
    for down, up in pairwise(layers):
        if (
            isinstance(down, nn.Linear)
            and isinstance(up, nn.Linear)
            and down.bias is None
            and up.bias is None
        ):
            rank = down.out_features
            if rank == up.in_features and _LOW_RANK * rank <= min(down.in_features, up.out_features):
                pairs[down] = up
    return pairs


def _can_hold_shift(layer: nn.Module) -> bool:
    """Whether the layer has a bias, or can be given one, when FiLM is folded into it."""
    if isinstance(layer, RECURRENT):
        return bool(layer.bias)
    return not isinstance(layer, nn.RMSNorm)


def _is_norm_of(after: nn.Module, layer: nn.Module) -> bool:
    """Whether `after` looks like the norm of `layer`'s output, which would cancel FiLM on `layer`."""
    if not isinstance(after, NORMS) or isinstance(layer, NORMS + RECURRENT):
        return False
    return scales_of(layer) == scales_of(after)


def _check_statistics(name: str, layer: nn.Module) -> None:
    """A norm must predict as it trains: with the statistics of all λ together, or of each example alone."""
    needed = isinstance(layer, BATCH_NORMS)
    if isinstance(layer, BATCH_NORMS + INSTANCE_NORMS) and layer.track_running_stats != needed:
        raise InvalidInput(
            f"the layer {quote(name)} would predict with statistics that are wrong for the weights; "
            f"build it with track_running_stats={needed}"
        )
