"""A user's conditioned network as a function of named tensors, learnt from how it was called."""

import dataclasses
import inspect
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import torch
from torch import Tensor

from yoto_engine.export.operation_module import TensorModule
from yoto_engine.export.text import Text
from yoto_engine.formats.onnx_sessions import WEIGHTS
from yoto_engine.formats.ports import Array
from yoto_engine.nn.conditioning import Conditioned
from yoto_engine.nn.weights import Weights
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.model.manifest import Port, TensorDtype

#: The positional and the keyword arguments of one call of a network.
NetworkCall = tuple[Sequence[Any], Mapping[str, Any]]
#: The way to a tensor in a nest: keys and fields as text, and places in a sequence as numbers.
Path = tuple[str | int, ...]

# Given these, a model of transformers also computes a loss. A request has no answers to give it.
_TRAINING_ONLY = ("labels",)
_PAST_ANY_END = 2**31 - 1


def map_tensors(change: Callable[[Path, Tensor], Any], value: Any, path: Path = ()) -> Any:
    """Copy a nest of mappings, sequences and dataclasses, with each tensor changed."""
    if isinstance(value, Tensor):
        return change(path, value)
    if isinstance(value, Mapping):
        items = {key: map_tensors(change, each, (*path, str(key))) for key, each in value.items()}
        # A tokenizer's output is no dict, and its keys may be read as attributes.
        return items if isinstance(value, dict) else type(value)(items)  # type: ignore[call-arg]
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return type(value)(**map_tensors(change, value._asdict(), path))
    if isinstance(value, list | tuple):
        return type(value)([map_tensors(change, each, (*path, at)) for at, each in enumerate(value)])
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
        return dataclasses.replace(value, **map_tensors(change, fields, path))
    return value


def tensors_by_path(value: Any) -> dict[Path, Tensor]:
    found: dict[Path, Tensor] = {}
    map_tensors(found.setdefault, value)
    return found


@dataclass(frozen=True)
class _Source:
    """Where one tensor of a call comes from when the network is served."""

    input: str
    dtype: torch.dtype
    #: The axis along which the network wants the examples.
    axis: int
    #: For text, which part of the tokenizer's output it is.
    role: str | None = None


class UserModule(TensorModule):
    """Calls a conditioned network as it was called in training, with tensors that have their rows first."""

    network: Conditioned

    def __init__(self, network: Conditioned, calls: Sequence[NetworkCall], texts: Mapping[str, Text]):
        axis = network.batch_axis or 0
        calls = [
            (args, {key: kwargs[key] for key in kwargs if key not in _TRAINING_ONLY})
            for args, kwargs in calls
        ]
        batches = [_batched_tensors(call, axis) for call in calls]
        _check_settings(calls, batches[0].keys())
        names = _input_names(network, list(batches[0]))
        sources = {
            path: _Source(names[path], tensor.dtype, _row_axis(tensor, axis))
            for path, tensor in batches[0].items()
        }
        for name, text in texts.items():
            own = [
                path for path in sources if len(texts) == 1 or name in path or names[path].startswith(name)
            ]
            roles = _text_roles(name, text, {path: batches[0][path] for path in own})
            sources |= {
                path: dataclasses.replace(sources[path], input=name, role=role)
                for path, role in roles.items()
            }

        #: The real inputs of each call, as the ports will give them.
        self.examples = [
            _as_inputs(batch, sources, texts) for batch in batches if batch.keys() == sources.keys()
        ]
        ports = [
            texts[name].port(name) if name in texts else tensor_port(name, array)
            for name, array in self.examples[0].items()
        ]
        if WEIGHTS in self.examples[0]:
            raise InvalidInput(f"an input is called {WEIGHTS!r}, which is the name of λ; rename it")
        super().__init__(network, ports)
        # The real examples are left out, so that none can end up in the graph.
        self._call = map_tensors(lambda path, each: torch.empty(0) if path in sources else each, calls[0])
        self._sources, self._texts = sources, texts
        #: The length that each of these texts is always padded to.
        self.fixed_lengths: dict[str, int] = {}
        #: The inputs that must not be negative. ONNX would count such an index from the end.
        self.indices: set[str] = set()
        self._outputs: dict[Path, tuple[str, int]] = {}

    def find_outputs(self, two_rows: Mapping[str, Array], three_rows: Mapping[str, Array]) -> None:
        """Serve the outputs that have a value for each row, along whichever axis. A batch's loss has none."""
        two, three = (
            self._call_network({key: torch.tensor(each[key]) for key in self.keys})
            for each in (two_rows, three_rows)
        )
        axes = {}
        for path, tensor in two.items():
            sizes = list(zip(tensor.shape, three[path].shape, strict=False))
            if (2, 3) in sizes:
                axes[path] = sizes.index((2, 3))
        if not axes:
            raise InvalidInput(
                "the network gives no tensor with a value for each example, so it has no answer"
            )
        names = _names(list(axes), lambda path: "_".join(["output", *map(str, path)]))
        self._outputs = {path: (names[path], axis) for path, axis in axes.items()}

    def run(self, inputs: dict[str, Tensor], weights: Tensor) -> dict[str, Tensor]:
        outputs = self._call_network(inputs | {WEIGHTS: weights})
        return {
            name: _servable(outputs[path].movedim(axis, 0)) for path, (name, axis) in self._outputs.items()
        }

    def _call_network(self, inputs: Mapping[str, Tensor]) -> dict[Path, Tensor]:
        def argument(path: Path, recorded: Tensor) -> Tensor:
            if path not in self._sources:
                return recorded
            source = self._sources[path]
            tensor = inputs[source.input]
            if source.role is not None:
                tensor = self._text_tensor(source.input, source.role, tensor)
            elif source.input in self.indices:
                tensor = tensor.masked_fill(tensor < 0, _PAST_ANY_END)
            dtype = torch.float32 if is_half(source.dtype) else source.dtype
            return tensor.to(dtype).movedim(0, source.axis)

        args, kwargs = map_tensors(argument, self._call)
        weights = Weights.of(self.network.space, inputs[WEIGHTS])
        return tensors_by_path(self.network(*args, weights=weights, **kwargs))

    def _text_tensor(self, name: str, role: str, ids: Tensor) -> Tensor:
        if length := self.fixed_lengths.get(name):
            ids = torch.cat([ids, ids.new_full((ids.shape[0], length), -1)], dim=1).narrow(1, 0, length)
        if role == "padding_mask":
            return ids < 0
        return torch.zeros_like(ids) if role == "token_type_ids" else self._texts[name].arguments(ids)[role]


def tensor_port(name: str, batch: Array) -> Port:
    return Port.model_validate(
        {"name": name, "type": "tensor", "shape": batch.shape[1:], "dtype": batch.dtype.name}
    )


def is_half(dtype: torch.dtype) -> bool:
    return dtype in (torch.float16, torch.bfloat16)


def _servable(tensor: Tensor) -> Tensor:
    """The tensor in a type that a port can have."""
    if str(tensor.dtype).removeprefix("torch.") in get_args(TensorDtype):
        return tensor
    return tensor.float() if tensor.is_floating_point() else tensor.long()


def _batched_tensors(call: NetworkCall, axis: int) -> dict[Path, Tensor]:
    """The tensors of a call that have a value for each example, with the examples first.

    Any other argument is a setting, and is served with the value that it had.
    """
    tensors = {path: tensor for path, tensor in tensors_by_path(call).items() if tensor.dim()}
    if not tensors:
        raise InvalidInput(
            "the network was called without tensors, and a saved file holds no code to make them; "
            "tokenise or decode outside the network, and declare text with inputs={'text': Text(tokenizer)}"
        )
    first = next(iter(tensors.values()))
    rows = first.shape[_row_axis(first, axis)]
    rows_first = {path: tensor.movedim(_row_axis(tensor, axis), 0) for path, tensor in tensors.items()}
    return {path: tensor for path, tensor in rows_first.items() if len(tensor) == rows}


def _row_axis(tensor: Tensor, batch_axis: int) -> int:
    """A network that takes its steps first still takes their lengths, say, as a plain vector."""
    return batch_axis if tensor.dim() > batch_axis else 0


def _check_settings(calls: Sequence[NetworkCall], inputs: Container[Path]) -> None:
    """Refuse a tensor that would be saved as a constant although it changes from call to call."""
    first, *others = map(tensors_by_path, calls)
    for path, tensor in first.items():
        if path not in inputs and not all(torch.equal(tensor, other.get(path, tensor)) for other in others):
            raise InvalidInput(
                f"the network's argument {quote(path[-1])} changes between batches, but has no row for each "
                "example, so a request could not give it; repeat it for each, or compute it in forward()"
            )


def _input_names(network: Conditioned, paths: list[Path]) -> dict[Path, str]:
    """A lone tensor is `input`, keys are kept, and other arguments have the names of their parameters."""
    parameters = [
        parameter.name
        for parameter in inspect.signature(network.module.forward).parameters.values()
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    ]

    def full_name(path: Path) -> str:
        _, argument, *inside = path
        if isinstance(argument, int):
            argument = parameters[argument] if argument < len(parameters) else f"input_{argument}"
        return "_".join([argument, *map(str, inside)])

    if len(paths) == 1 and not isinstance(paths[0][-1], str):
        return {paths[0]: "input"}
    return _names(paths, full_name)


def _names(paths: list[Path], full_name: Callable[[Path], str]) -> dict[Path, str]:
    """Name each tensor by its key, unless it has none or shares it."""
    keys = [path[-1] if path else None for path in paths]
    return {
        path: key if isinstance(key, str) and keys.count(key) == 1 else full_name(path)
        for path, key in zip(paths, keys, strict=True)
    }


def _text_roles(name: str, text: Text, tensors: Mapping[Path, Tensor]) -> dict[Path, str]:
    """Tell which tensors of a call the tokenizer made: by their usual keys, or else by their values."""
    matrices = {path: tensor for path, tensor in tensors.items() if tensor.dim() == 2}
    candidates = [path for path in matrices if path[-1] == "input_ids"] or [
        path for path, tensor in matrices.items() if not tensor.is_floating_point() and tensor.max() > 1
    ]
    if not candidates:
        raise InvalidInput(
            f"inputs.{name}: the network was given no token ids for it; call it with the tokenizer's "
            f"output, and if there are several texts, pass each in an argument or key called {quote(name)}"
        )
    ids = matrices.pop(candidates[0])
    is_token = ids != text.pad_id
    roles = {candidates[0]: "input_ids"}
    for path, tensor in matrices.items():
        if tensor.shape != ids.shape:
            continue
        if path[-1] == "token_type_ids" and tensor.any():
            raise InvalidInput(
                f"inputs.{name}: the network reads pairs of texts, which Text cannot join; "
                "save it without inputs=, and send it the tokenizer's output"
            )
        if path[-1] == "attention_mask" or torch.equal(tensor, is_token.to(tensor.dtype)):
            roles[path] = "attention_mask"
        elif tensor.dtype == torch.bool and torch.equal(tensor, ~is_token):
            roles[path] = "padding_mask"
        elif not tensor.is_floating_point() and not tensor.any():
            roles[path] = "token_type_ids"
    return roles


def _as_inputs(
    batch: Mapping[Path, Tensor], sources: Mapping[Path, _Source], texts: Mapping[str, Text]
) -> dict[str, Array]:
    inputs = {}
    for path, source in sources.items():
        tensor = batch[path].detach().cpu()
        if source.role is None:
            inputs[source.input] = _servable(tensor).numpy()
        elif source.role == "input_ids":
            inputs[source.input] = tensor.long().where(tensor != texts[source.input].pad_id, -1).numpy()
    return inputs
