"""The comparisons, and the target of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from benchmarks.serving.cases import ECHO, RUNTIMES, UNBATCHED, Case, ours, peer
from benchmarks.serving.our_clients import scraped
from benchmarks.serving.servers import Server

CALLERS = 128


@dataclass(frozen=True)
class Comparison:
    case: Case
    #: The fastest of them counts.
    rivals: Sequence[Case]
    #: How many times as fast the case should be.
    target: float | None = None


@dataclass(frozen=True)
class Section:
    name: str
    comparisons: Sequence[Comparison]
    #: A lone caller is judged by latency, and more by calls a second.
    callers: int = CALLERS

    @property
    def cases(self) -> list[Case]:
        cases = (case for each in self.comparisons for case in (each.case, *each.rivals))
        return list({case.name: case for case in cases}.values())


def unary(model: str) -> Iterator[Comparison]:
    case = ours(model, "unary gRPC")
    yield Comparison(case, [peer(model, "MLServer gRPC")], 3)
    yield Comparison(case, [peer(model, "MLServer REST")], 3)
    yield Comparison(case, [peer(model, "MLServer gRPC", "onnx")])
    if model == "table":
        yield Comparison(case, [ECHO], 0.8)


def fastest(model: str, interfaces: Sequence[str], target: float | None) -> Iterator[Comparison]:
    """mosec is by far the fastest peer, and which of these batch sizes suits it depends on the machine."""
    on_torch, on_onnx = (
        [peer(model, "mosec", runtime, batch=rows) for rows in (64, 128)] for runtime in RUNTIMES
    )
    for interface in interfaces:
        yield Comparison(ours(model, interface), on_torch, target)
        yield Comparison(ours(model, interface), on_onnx)


def python() -> Iterator[Comparison]:
    """MLServer and LitServe are slower than these with no client to pay for, and httpx is far slower."""
    rivals = [peer("table", "mosec by aiohttp", runtime) for runtime in RUNTIMES]
    yield Comparison(ours("table", "AsyncInferenceClient"), rivals, 2)


def json_rest(model: str) -> Iterator[Comparison]:
    yield Comparison(ours(model, "JSON REST"), [peer(model, "LitServe")], 3)


def alone(model: str) -> Iterator[Comparison]:
    on_torch = [
        peer(model, name, **UNBATCHED) for name in ("mosec", "MLServer gRPC", "MLServer REST", "LitServe")
    ]
    for interface in ("unary gRPC", "stream", "JSON REST", "binary REST", "Open Inference gRPC"):
        yield Comparison(ours(model, interface), on_torch, 2)
        yield Comparison(ours(model, interface), [peer(model, "mosec", "onnx", **UNBATCHED)], 2)


def features(model: str, interface: str) -> Iterator[Comparison]:
    mixed = ours(model, interface)
    plain = replace(mixed, name=f"{mixed.name}, one λ", chosen_by="weight")
    variants = {"mixed λ": mixed}
    if model == "table":
        variants |= {
            "a goal": replace(plain, chosen_by="goal"),
            "a preset": replace(plain, chosen_by="preset"),
            "tokens on": replace(
                plain, server=Server("yoto", model, {"predict_tokens": "for-the-benchmark"})
            ),
            "metrics scraped": replace(plain, client=scraped(plain.client)),
        }
    for name, case in variants.items():
        yield Comparison(replace(case, name=f"{mixed.name}, {name}"), [plain], 0.9)


def processes() -> Iterator[Comparison]:
    """Both may use both cores, which they share with the load."""
    case = ours("heavy", "binary REST")
    one, two = (
        replace(
            case, name=f"yoto, --processes {count}", server=Server("yoto", "heavy", {"processes": count}, 2)
        )
        for count in (1, 2)
    )
    yield Comparison(two, [one], 1.7)


SECTIONS = [
    Section("unary-table", [*unary("table")]),
    Section("unary-conv", [*unary("conv")]),
    Section("fastest-conv", [*fastest("conv", ["stream", "stream, shared messages", "binary REST"], 2)]),
    Section("fastest-table", [*fastest("table", ["stream", "stream, shared messages", "JSON REST"], None)]),
    Section("python-table", [*python()]),
    Section("json-table", [*json_rest("table")]),
    Section("json-conv", [*json_rest("conv")]),
    Section("alone-table", [*alone("table")], callers=1),
    Section("alone-conv", [*alone("conv")], callers=1),
    Section("features-table", [*features("table", "unary gRPC")]),
    Section("features-conv", [*features("conv", "stream")]),
    Section("processes-heavy", [*processes()], callers=32),
]
