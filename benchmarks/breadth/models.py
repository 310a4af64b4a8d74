"""Questions to a trained model, whole files through it, and listings."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from benchmarks.breadth import alternatives, inputs
from benchmarks.breadth.jobs import table_job
from benchmarks.breadth.measuring import Row, Site, at_both, chromium, measure, row, visit
from tests.support.stack import publish
from yoto_client import InferenceClient
from yoto_store.blob.files import Files
from yoto_store.blob.models import ModelStore
from yoto_store.jobs.store import JobStore
from yoto_store.settings import StoreSettings

_JOBS, _MODELS, _SWEPT_ROWS, _EVALUATED_ROWS = 1000, 20, 1000, 10_000
_GOAL = {"maximize": "precision", "subject_to": {"recall": {"min": 0.8}}}


def _trained(site: Site) -> str:
    """A table model, which the sections on one stack share."""
    client, job = site.up.client, table_job(site, inputs.ROWS // 10)
    return client.wait(client.submit(job | {"steps": 200}, idempotency_key="shared").id).model


def questions(site: Site) -> Iterator[Row]:
    client, model = site.up.client, _trained(site)
    sample = client.sample(client.model(model).spec.dataset, limit=100).columns

    def on_the_page() -> None:
        predictions = visit(page, site, f"models/{model}").get_by_role(
            "region", name="Predictions", exact=True
        )
        predictions.get_by_role("cell").first.wait_for()

    def goal_on_the_page() -> None:
        page.get_by_label("Limit", exact=True).fill("0.5")
        with page.expect_response("**/resolve"):
            page.get_by_role("button", name="Find the point").click()

    def sweeping(sweep: Callable[..., object]) -> Callable[[int], Callable[[], object]]:
        return lambda rows: partial(
            sweep, model, {name: each * (rows // 100) for name, each in sample.items()}
        )

    with InferenceClient(site.up.grpc) as grpc, chromium() as page:
        client.export(model)
        for (work, through), ask in {
            ("front", "HTTP"): partial(client.front, model),
            ("front and its plot", "command"): partial(site.yoto, "models", "front", model),
            ("front and predictions", "page"): on_the_page,
            ("goal", "page"): goal_on_the_page,
            ("goal", "HTTP"): partial(client.resolve, model, _GOAL),
            ("goal", "gRPC"): partial(grpc.resolve, model, _GOAL),
            ("goal as a preset", "command"): partial(
                site.yoto, "models", "preset", model, "p", "--goal", _GOAL
            ),
            ("export", "HTTP"): partial(client.export, model),
            ("export", "command"): partial(site.yoto, "export", model, "-o", "model.onnx"),
        }.items():
            yield row(work, through, "a table model", measure(ask))
        for through, sweep in {"HTTP": client.sweep, "gRPC": grpc.sweep}.items():
            yield at_both("sweep of 9 λ", through, _SWEPT_ROWS, "rows", sweeping(sweep))

    def evaluating(rows: int) -> Callable[[], object]:
        return partial(client.evaluate, model, client.upload(inputs.orders(site.folder, rows, 1)).id)

    yield at_both("evaluate", "HTTP", _EVALUATED_ROWS, "rows", evaluating)


def predict(site: Site) -> Iterator[Row]:
    model, home = _trained(site), site.up.home
    site.yoto("export", model, "--weight", "missed=1", "-o", exported := home / "model.onnx")
    for through, score in {
        "command": lambda path: site.yoto("predict", model, path, "--weight", "missed=1", "-o", "scored.csv"),
        "*Arrow, ONNX Runtime*": lambda path: alternatives.run(
            "predict", exported, path, home / "scored.csv"
        ),
    }.items():
        yield at_both(
            "score a CSV",
            through,
            inputs.ROWS,
            "rows",
            lambda rows, score=score: partial(score, inputs.orders(site.folder, rows, 1)),
        )


def listings(site: Site) -> Iterator[Row]:
    """The jobs ask for a GPU, so that they stay in the queue, and the models are copies of one."""
    client, settings = site.up.client, StoreSettings(home=site.up.home, store_url=None, redis_url=None)
    bundle = ModelStore(Files.open(settings)).load(_trained(site), 1)
    spec = bundle.manifest.spec.model_copy(update={"device": "cuda"})
    yield row("`yoto --help`", "command", "", measure(partial(site.yoto, "--help")))

    def shown(section: str) -> None:
        visit(page, site, section.lower()).get_by_role("table", name=section).wait_for()

    asks = {
        ("the newest jobs", "HTTP", "jobs"): lambda: next(client.jobs()),
        ("`yoto jobs`", "command", "jobs"): partial(site.yoto, "jobs"),
        ("the newest jobs", "page", "jobs"): partial(shown, "Jobs"),
        ("all jobs", "HTTP", "jobs"): lambda: list(client.jobs()),
        ("all models", "HTTP", "models"): lambda: list(client.models()),
        ("`yoto models`", "command", "models"): partial(site.yoto, "models"),
        ("all models", "page", "models"): partial(shown, "Models"),
    }
    sizes, costs, made = {"jobs": _JOBS, "models": _MODELS}, [], 0
    with closing(JobStore.open(settings)) as queue, chromium() as page:
        for times in (1, 10):
            with ThreadPoolExecutor(16) as pool:  # Redis syncs its file once for all who wait
                list(pool.map(queue.submit, [spec] * (times - made) * _JOBS))
            for number in range(made * _MODELS, times * _MODELS):
                publish(site.up.home, f"copy-{number}", bundle)
            made = times
            costs.append([measure(ask) for ask in asks.values()])
    for (work, through, unit), *pair in zip(asks, *costs, strict=True):
        yield row(work, through, f"{sizes[unit]:,} {unit}", *pair)
