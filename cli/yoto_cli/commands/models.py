"""`yoto models`: versions, aliases and presets."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from yoto_cli.commands import audits, evaluations, monitoring
from yoto_cli.commands.monitoring import ModelName
from yoto_cli.output.fronts import distinct_metrics
from yoto_cli.output.terminal import moment, pairs, remark, say, show_json, show_records
from yoto_cli.parsing.flags import read_goal, read_weights
from yoto_cli.parsing.options import Goal, Home, Json, ModelRef, Url, Weights, group
from yoto_cli.stack.connection import connect
from yoto_spec.api.inference import PortInfo
from yoto_spec.errors import Forbidden, InvalidInput
from yoto_spec.model.findings import Findings
from yoto_spec.model.state import Change, ModelSummary, Preset
from yoto_spec.names import LATEST, LIVE, Ref

Force = Annotated[bool, Option("--force", help="Even if that breaks callers, or the version is worse.")]
Expect = Annotated[
    int | None,
    Option(
        min=0,
        metavar="N",
        help="Refuse unless the alias names version N, or the preset has revision N. 0 means a new one.",
    ),
]


def list_models(url: Url = None, home: Home = None, json: Json = False) -> None:
    """List models with their versions, aliases and presets."""
    with connect(url, home) as client:
        models = list(client.models())
    show_records(models, _summary, json, "models")
    for model in models:
        if model.error:
            remark(model.error, "yellow")


app = group("List, inspect, promote and assess models.", list_models)


@app.command()
def show(ref: ModelRef, url: Url = None, home: Home = None, json: Json = False) -> None:
    """Show a version's inputs, outputs, weights and presets, and what was found about it."""
    with connect(url, home) as client:
        info = client.model(ref)
        if json:
            return show_json(info)
        presets = []
        with suppress(Forbidden):  # a token that may only predict cannot list them
            presets = list(client.presets(info.model))
    size = f"{info.size.parameters:,} parameters ({info.size.sparsity:.0%} zero) in {info.size.bytes:,} bytes"
    origin = "pushed with its front" if info.pushed else f"from {info.job}"
    say(f"{info.model}@{info.version}: {info.task} on {info.runtime}, {size}, {origin}")
    for name, term in info.terms.items():
        span = f"{term.low:g} to {term.high:g} ({term.scale})" if term.scale else f"fixed at {term.low:g}"
        say(f"weight {name}: {span}")
    for name, operation in info.operations.items():
        say(f"operation {name}: {_ports(operation.inputs)} -> {_ports(operation.outputs)}")
    say(
        f"metrics: {', '.join(distinct_metrics(info.metrics))}",
        *(f"preset {each.name}: {_choice(each)} (revision {each.revision})" for each in presets),
    )
    if info.findings:
        say(*_findings(info.findings))
    return say(*(f"note: {note}" for note in info.notes))


@app.command()
def history(name: ModelName, url: Url = None, home: Home = None, json: Json = False) -> None:
    """List every change to a model's versions, aliases and presets, and who made it."""
    with connect(url, home) as client:
        show_records(list(client.history(name)), _change, json, "changes")


@app.command()
def push(
    name: ModelName,
    path: Annotated[Path, Argument(exists=True, dir_okay=False, help="The file that model.save wrote.")],
    url: Url = None,
    home: Home = None,
    json: Json = False,
) -> None:
    """Add a version that was trained elsewhere. A model's first version goes live."""
    with connect(url, home) as client:
        pushed = client.push(name, path)
        live = [alias.version for alias in client.aliases(name) if alias.name == LIVE]
    ref = f"{name}@{pushed.version}"
    if json:
        show_json(pushed)
    elif live == [pushed.version]:
        say(f"pushed {ref}, which is live")
    else:
        say(f"pushed {ref}; make it live with `yoto models promote {ref}`")


@app.command()
def promote(
    ref: Annotated[str, Argument(metavar="MODEL@VERSION", help="A name alone means its latest version.")],
    alias: str = LIVE,
    expect: Expect = None,
    force: Force = False,
    url: Url = None,
    home: Home = None,
) -> None:
    """Point an alias at a version."""
    with connect(url, home) as client:
        info = client.model(ref if "@" in ref else f"{ref}@{LATEST}")
        promotion = client.promote(info.model, info.version, alias, force=force, expect=expect)
    for note in promotion.notes:
        remark(note)
    say(f"{info.model}@{alias} is version {info.version}")


@app.command()
def rollback(
    name: ModelName,
    alias: Annotated[str | None, Option(help="The alias to roll back; live by default.")] = None,
    preset: Annotated[str | None, Option(help="Roll back this preset instead.")] = None,
    expect: Expect = None,
    force: Force = False,
    url: Url = None,
    home: Home = None,
) -> None:
    """Undo the last change to an alias or a preset."""
    if alias and preset:
        raise InvalidInput("--alias and --preset each say what to roll back; give one")
    with connect(url, home) as client:
        if preset:
            say(f"preset {preset} is {_choice(client.rollback_preset(name, preset, expect=expect))}")
        else:
            moved = client.rollback(name, alias or LIVE, force=force, expect=expect)
            say(f"{name}@{moved.name} is version {moved.version}")


@app.command()
def preset(
    name: ModelName,
    preset: Annotated[str, Argument(help="Its name. `default` is used by requests that choose no λ.")],
    weight: Weights = None,
    goal: Goal = None,
    follow: Annotated[bool, Option("--follow", help="Let outcomes move the goal's λ.")] = False,
    expect: Expect = None,
    url: Url = None,
    home: Home = None,
) -> None:
    """Give a name to some weights, or to a goal."""
    with connect(url, home) as client:
        saved = client.set_preset(
            name, preset, weights=read_weights(weight), goal=read_goal(goal), follow=follow, expect=expect
        )
    say(f"preset {preset} is {_choice(saved)}")


@app.command()
def delete(
    ref: Annotated[
        str, Argument(metavar="MODEL", help="name@3 for one version, or name for the whole model.")
    ],
    alias: Annotated[str | None, Option(help="Delete only this alias.")] = None,
    preset: Annotated[str | None, Option(help="Delete only this preset.")] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask before deleting a whole model.")] = False,
    expect: Expect = None,
    force: Annotated[
        bool, Option("--force", help="Even if it is in production, is a codec, or a job needs it.")
    ] = False,
    url: Url = None,
    home: Home = None,
) -> None:
    """Delete a version, an alias, a preset or a whole model."""
    name = Ref.parse(ref).model
    if expect is not None and (alias is None) == (preset is None):
        raise InvalidInput("--expect is about one alias or one preset; give either --alias or --preset")
    with connect(url, home) as client:
        if alias is not None:
            client.delete_alias(name, alias, expect=expect)
            say(f"deleted alias {alias}")
        if preset is not None:
            client.delete_preset(name, preset, expect=expect)
            say(f"deleted preset {preset}")
        if alias is None and preset is None:
            if ref == name and not yes:
                typer.confirm(f"Delete {name} and all of its versions?", abort=True)
            client.delete_model(ref, force=force)
            say(f"deleted {ref}")


@app.command()
def repair(name: ModelName, url: Url = None, home: Home = None, json: Json = False) -> None:
    """Go on without the lost entries of a model's log. If a backup has them, restore them instead."""
    with connect(url, home) as client:
        repaired = client.repair_model(name)
    show_records([repaired], _summary, json, "models")
    if LIVE not in repaired.aliases:
        remark(f"No version is live, so calls to {name} fail until you promote one.", "yellow")
    remark(
        "A lost change may have moved an alias or a preset, so check them. Lost versions have new numbers."
    )


for command in (
    evaluations.front,
    evaluations.evaluate,
    evaluations.compare,
    evaluations.tune,
    audits.audit,
    audits.audits,
    monitoring.log,
    monitoring.monitor,
):
    app.command()(command)


def _findings(findings: Findings) -> Iterator[str]:
    """The concerns are left out, because they are among the version's notes."""
    for target, skill in findings.skill.items():
        low, high = skill.interval
        yield f"skill at {target}: {skill.value:.0%} less loss than a constant ({low:.0%} to {high:.0%})"
    if findings.importance:
        yield f"skill lost when an input is shuffled: {pairs(dict(islice(findings.importance.items(), 10)))}"


def _summary(model: ModelSummary) -> dict[str, object]:
    newest = "unreadable" if model.error else " ".join(map(str, model.versions[-8:]))
    return {
        "name": model.name,
        "versions": f"… {newest}" if len(model.versions) > 8 else newest,
        "aliases": pairs(model.aliases),
        "presets": " ".join(model.presets),
        "changed": moment(model.updated_at),
    }


def _change(change: Change) -> dict[str, object]:
    return {
        "when": moment(change.at),
        "action": change.action,
        "subject": change.subject,
        "name": change.name,
        "version": change.version or None,
        "value": pairs(dict(change.logging)) if change.logging else _choice(change),
        "by": change.by,
    }


def _choice(preset: Preset | Change) -> str:
    parts = [
        preset.goal.model_dump_json(exclude_defaults=True) if preset.goal else pairs(preset.weights or {})
    ]
    if preset.follow:
        parts.append("following outcomes")
    if preset.followed:
        parts.append(f"now at {pairs(preset.followed.weights)}")
    return ", ".join(filter(None, parts))


def _ports(ports: list[PortInfo]) -> str:
    return ", ".join(f"{port.name} ({port.type}{', optional' if port.optional else ''})" for port in ports)
