"""`yoto models audit` and `yoto models audits`."""

import time
from typing import Annotated

from typer import Option

from yoto_cli.output.terminal import moment, pairs, progress_bar, remark, say, show_json, show_table
from yoto_cli.parsing.documents import load_yaml
from yoto_cli.parsing.options import Home, Json, ModelRef, Url
from yoto_cli.stack.connection import connect
from yoto_client.http.client import Client
from yoto_spec.errors import TrainingFailed
from yoto_spec.model.audits import Audit, AuditPoint, AuditSpec
from yoto_spec.schema import parse

_POLL_SECONDS = 0.5


def audit(
    ref: ModelRef,
    points: Annotated[int | None, Option(help="How many λ; by default the corners and one inside.")] = None,
    steps: Annotated[int | None, Option(help="The length of each job; by default the version's own.")] = None,
    optimizer: Annotated[str | None, Option(metavar="YAML", help="Like '{kind: adam, lr: auto}'.")] = None,
    wait: Annotated[bool, Option(help="Show progress until the jobs finish.")] = True,
    url: Url = None,
    home: Home = None,
    json: Json = False,
) -> None:
    """Train a separate model at each of a few λ, and compare its loss with the version's."""
    chosen = optimizer and load_yaml(optimizer, "--optimizer")
    settings = parse(AuditSpec, {"points": points, "steps": steps, "optimizer": chosen})
    with connect(url, home) as client:
        result = client.start_audit(ref, settings)
        if wait:
            result = _follow(client, result)
    if json:
        show_json(result)
    else:
        _show(result)
    if wait and result.mean_gap is None:
        raise TrainingFailed("not every job of the audit succeeded; the same command tries those again")


def audits(ref: ModelRef, url: Url = None, home: Home = None, json: Json = False) -> None:
    """Show a version's audits."""
    with connect(url, home) as client:
        found = sorted(client.audits(ref), key=lambda each: each.created_at)
    if json:
        show_json(found)
    elif not found:
        remark("there are no audits")
    else:
        for each in found:
            _show(each)


def _follow(client: Client, audit: Audit) -> Audit:
    told: dict[str, str] = {}
    with progress_bar() as bar:
        tasks = {
            point.job: bar.add_task(pairs(point.weights), total=None, detail="") for point in audit.points
        }
        try:
            while not audit.finished:
                for point in audit.points:
                    state = f"{point.status}: {point.error}" if point.error else point.status
                    if point.job in tasks:
                        bar.update(
                            tasks[point.job], total=point.steps, completed=point.step, detail=point.status
                        )
                    if told.get(point.job) != state:
                        told[point.job] = state
                        remark(f"{point.job} at {pairs(point.weights)} is {state}")
                time.sleep(_POLL_SECONDS)
                audit = client.audit(f"{audit.model}@{audit.version}", audit.id)
        except KeyboardInterrupt:
            remark("stopped watching; the jobs go on, and the same command follows them")
            raise
    return audit


def _show(audit: Audit) -> None:
    settings = pairs(audit.settings.model_dump(exclude_none=True))
    say(f"{audit.id} of {audit.model}@{audit.version}, {moment(audit.created_at)} {settings}".rstrip())
    show_table([_row(point) for point in audit.points])
    if audit.mean_gap is not None:
        say(f"mean gap {audit.mean_gap:+.1%}, worst {audit.worst_gap:+.1%}")


def _row(point: AuditPoint) -> dict[str, object]:
    row: dict[str, object] = {"weights": pairs(point.weights)}
    if point.gap is None:
        return row | {"job": point.job, "status": point.status, "remark": point.error}
    return row | {"conditioned": point.conditioned, "fixed": point.fixed, "gap": f"{point.gap:+.1%}"}
