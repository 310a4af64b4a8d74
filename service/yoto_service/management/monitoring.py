"""Measures a model's goal presets on its newest outcomes, and moves those that follow them."""

from collections.abc import Mapping
from datetime import UTC, datetime

import pyarrow as pa
from anyio import to_thread

from yoto_service.inference.prediction_log import is_loggable
from yoto_service.management.context import Context
from yoto_service.management.following import judge_preset, next_weights
from yoto_service.management.outcomes import Window, join, outcome_table
from yoto_service.management.promotion import route_to
from yoto_service.management.recent_rows import RecentRows, default_operation
from yoto_spec.api.management import OutcomesRequest
from yoto_spec.errors import Conflict, InvalidInput, NotFound
from yoto_spec.model.manifest import Manifest
from yoto_spec.model.monitoring import (
    FEWEST_OUTCOMES,
    Followed,
    Logging,
    Monitoring,
    OutcomeCounts,
    PresetReport,
)
from yoto_spec.model.state import ModelState, Preset
from yoto_store.blob.predictions import as_parquet


def add_outcomes(api: Context, name: str, request: OutcomesRequest) -> int:
    """Store outcomes for the next measurement, and give their number."""
    state = api.models.state(name)
    columns = request.outcomes
    if isinstance(columns, list):
        names = dict.fromkeys(key for row in columns for key in row)
        columns = {key: [row.get(key) for row in columns] for key in names}
    operation = default_operation(api.models.manifest(name, state.version()))
    table = outcome_table(columns, logging_of(state).id_column, operation)
    api.settings.limits.check("max_rows", len(table), "the number of rows in outcomes")
    if len(table):
        api.predictions.add(name, "outcomes", table)
    return len(table)


def newest_predictions(api: Context, name: str, limit: int) -> bytes:
    """A Parquet file of the newest logged predictions that have the same columns as the very newest."""
    api.inference.prediction_log.flush()
    tables: list[pa.Table] = []
    rows = 0
    for table in api.predictions.newest_first(name, "predictions"):
        if rows >= limit or (tables and table.schema != tables[0].schema):
            break
        tables.append(table)
        rows += len(table)
    if not tables:
        raise NotFound(f"model {name} has logged no predictions; turn logging on, and send rows with ids")
    return as_parquet(pa.concat_tables(tables[::-1]).sort_by("time")[-limit:])


def last_report(api: Context, name: str) -> Monitoring:
    logging_of(api.models.state(name))
    if (report := api.predictions.report(name)) is None:
        raise NotFound(f"model {name} has not been measured yet; post outcomes, and ask for a measurement")
    return report


async def monitor(api: Context, name: str) -> Monitoring:
    """Measure the live version's goal presets now, move those that follow outcomes, and keep the report."""
    state = await to_thread.run_sync(api.models.state, name)
    logging_of(state)
    route = await route_to(api, state, state.version())
    weights, refused = {}, {}
    for preset in state.presets.values():
        if preset.goal:
            try:
                weights[preset.name] = await route.preset(preset.name)
            except (InvalidInput, NotFound) as error:
                refused[preset.name] = PresetReport(status="unknown", note=str(error))
    report = await api.torch.run(lambda: _measure(api, state, weights, refused))
    await api.inference.changed(name)
    return report


def logging_of(state: ModelState) -> Logging:
    if state.logging is None:
        raise Conflict(
            f"model {state.name} logs no predictions; turn that on with `yoto models log {state.name}`"
        )
    return state.logging


def check_loggable(manifest: Manifest) -> None:
    manifest.training_job("measure outcomes")
    if not is_loggable(default_operation(manifest)):
        raise InvalidInput("only a model whose inputs are numbers, dates, categories and text can log them")


def _measure(
    api: Context,
    state: ModelState,
    weights: Mapping[str, dict[str, float]],
    refused: Mapping[str, PresetReport],
) -> Monitoring:
    """`weights` has the λ that each goal preset stands for now."""
    name, version, store = state.name, state.version(), api.predictions
    bundle, last = api.models.load(name, version), store.report(name)
    api.inference.prediction_log.flush()
    window = join(
        store.newest_first(name, "predictions"),
        store.newest_first(name, "outcomes"),
        default_operation(bundle.manifest),
        logging_of(state).window,
        last.outcomes_until if last else None,
    )
    try:
        _check_usable(window)
        check_loggable(bundle.manifest)
        with RecentRows(api, state, bundle, window.table) as recent:
            reports = {
                preset: _judge_and_move(api, state, state.presets[preset], in_use, recent, window)
                for preset, in_use in weights.items()
            }
    except InvalidInput as error:
        reports = dict.fromkeys(weights, PresetReport(status="unknown", note=str(error)))
    earlier = last.outcomes if last else OutcomeCounts()
    report = Monitoring(
        model=name,
        version=version,
        measured_at=datetime.now(UTC),
        rows=len(window.table),
        outcomes_until=window.outcomes_until or (last.outcomes_until if last else None),
        outcomes=OutcomeCounts(
            **{result: count + getattr(earlier, result) for result, count in window.counts}
        ),
        presets={**reports, **refused},
    )
    store.save_report(report)
    return report


def _check_usable(window: Window) -> None:
    if window.neglected:
        raise InvalidInput(
            f"outcomes seldom arrive for the rows that were predicted as {window.neglected}, "
            "so they give a false picture; post outcomes for a like share of every decision"
        )
    if len(window.table) < FEWEST_OUTCOMES:
        raise InvalidInput(f"{len(window.table)} predictions have outcomes, and it takes {FEWEST_OUTCOMES}")


def _judge_and_move(
    api: Context,
    state: ModelState,
    preset: Preset,
    in_use: dict[str, float],
    recent: RecentRows,
    window: Window,
) -> PresetReport:
    assert preset.goal is not None
    assert window.outcomes_until is not None
    try:
        front = recent.front(preset.goal)
        current = recent.front(preset.goal, at=in_use).points[0]
    except (InvalidInput, NotFound) as error:
        return PresetReport(status="unknown", note=str(error))
    report = judge_preset(preset.goal, current, front)
    has_news = preset.followed is None or preset.followed.outcomes_until != window.outcomes_until
    if not preset.follow or not has_news or report.status == "unknown":
        return report
    if (weights := next_weights(preset.goal, current, front, recent.space)) is None:
        return report
    to = Followed(version=state.version(), weights=weights, outcomes_until=window.outcomes_until)
    try:
        api.models.move_preset(state.name, preset, to)
    except Conflict as error:
        return report.model_copy(update={"note": str(error)})
    return report.model_copy(update={"moved_to": weights})
