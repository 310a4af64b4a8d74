"""A version as callers see it."""

from yoto_spec.api.inference import MOST_LABELS, ModelInfo, OperationInfo, PortInfo, TermInfo
from yoto_spec.job.weights import Range, Weight
from yoto_spec.model.manifest import Manifest, Port
from yoto_spec.model.state import ModelState


def describe(state: ModelState, number: int, manifest: Manifest) -> ModelInfo:
    version, space = state.versions[number], manifest.space
    return ModelInfo(
        model=version.files.model,
        version=version.version,
        job=version.job,
        task=manifest.task,
        package=manifest.package,
        runtime=manifest.runtime,
        default_operation=next(iter(manifest.operations)),
        operations={
            name: OperationInfo(
                inputs=[_port(port, MOST_LABELS) for port in operation.inputs],
                # Probabilities cannot be read without all of their classes.
                outputs=[_port(port, None) for port in operation.outputs],
                compressed_input=operation.compressed_input,
            )
            for name, operation in manifest.operations.items()
        },
        terms={name: _term(term.weight, space.middle[name]) for name, term in space.terms.items()},
        sampling=space.sampling,
        metrics=list({name: None for point in manifest.front.points for name in point.metrics}),
        size=manifest.size,
        spec=manifest.spec,
        pushed=manifest.pushed,
        notes=manifest.notes,
        findings=manifest.findings,
        id_column=state.logging.id_column if state.logging else None,
    )


def _port(port: Port, most_labels: int | None) -> PortInfo:
    # How a text is split into tokens does not matter to a caller.
    fields = dict(port) | {"tokenizer": None, "buckets": None}
    if port.labels:
        fields |= {"labels": port.labels[:most_labels], "label_count": len(port.labels)}
    return PortInfo.model_validate(fields)


def _term(weight: Weight, middle: float) -> TermInfo:
    if isinstance(weight, Range):
        return TermInfo(low=weight.low, high=weight.high, scale=weight.scale, middle=middle)
    return TermInfo(low=weight, high=weight, middle=middle)
