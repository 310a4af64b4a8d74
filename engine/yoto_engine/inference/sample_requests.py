"""Putting made-up requests through a model, as a server would."""

from yoto_engine.export.inspection import OPERATION, disagreement
from yoto_engine.formats.answers import probe_inputs, stored_answers
from yoto_engine.formats.onnx_sessions import WEIGHTS, onnx_functions
from yoto_engine.formats.ports import COLUMNS, Array, Values, is_column, port_type
from yoto_engine.formats.ports.tensor import TensorPort
from yoto_engine.inference.predictor import Predictor
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.model.manifest import Bundle, Operation

# An operator's limits on requests must not fail a model for the size of our own samples.
_DEFAULT_LIMITS = Limits.model_construct()


def answer_samples(bundle: Bundle) -> None:
    """Have each operation answer a few rows at different λ, and one row alone. Any failure is raised."""
    predictor = Predictor(bundle, limits=_DEFAULT_LIMITS)
    for name, operation in bundle.manifest.operations.items():
        if operation.compressed_input:  # such files cannot be made up
            continue
        arrays = probe_inputs(bundle, name)
        inputs = _as_request(operation, arrays)
        weights = dict(zip(bundle.manifest.space.terms, arrays[WEIGHTS].T.tolist(), strict=True))
        for rows in (len(arrays[WEIGHTS]), 1):
            outputs = predictor.predict(
                {key: values[:rows] for key, values in inputs.items()},
                {term: weights[term][:rows] for term in bundle.manifest.space.ranges},
                name,
            )
            for output, values in outputs.items():
                if len(values) != rows:
                    raise InvalidInput(f"the output {quote(output)} has {len(values)} rows for {rows} inputs")


def check_stored_answers(bundle: Bundle) -> None:
    """Refuse a saved model whose graph does not give its stored answers, or does not fit its ports."""
    answer, ports = stored_answers(bundle)[OPERATION], bundle.manifest.operations[OPERATION]
    for at, port in enumerate(ports.outputs):
        kind, stored = TensorPort(port, {}), answer.outputs[at]
        if stored.dtype != kind.dtype or not kind.fits(stored.shape[1:]):
            raise disagreement(f"the output {quote(port.name)} has another type or shape")
    for port in ports.inputs:
        kind, stored = TensorPort(port, {}), answer.inputs[port.name]
        if port.type == "tensor" and (stored.dtype != kind.dtype or not kind.fits(stored.shape[1:])):
            raise disagreement(f"the input {quote(port.name)} has another type or shape")
    if (wrong := answer.first_difference(onnx_functions(bundle)[OPERATION])) is not None:
        raise disagreement(f"the graph does not give the {quote(ports.outputs[wrong].name)} that was saved")


def _as_request(operation: Operation, arrays: dict[str, Array]) -> dict[str, Values]:
    columns = [port.name for port in operation.inputs if is_column(port)]
    by_name = arrays | {name: arrays[COLUMNS][:, at] for at, name in enumerate(columns)}
    required = [port for port in operation.inputs if not port.optional]
    return {port.name: port_type(port).as_request(by_name[port.name]) for port in required}
