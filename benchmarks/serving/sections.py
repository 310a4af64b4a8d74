"""The comparisons, in sections."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from benchmarks.serving.cases import ECHO, RUNTIMES, TOKEN, UNBATCHED, Case, native, ours, peer
from benchmarks.serving.our_clients import beside_large_calls, scraped
from benchmarks.serving.servers import Server

CALLERS = 128


@dataclass(frozen=True)
class Comparison:
    case: Case
    #: The fastest of them counts.
    rivals: Sequence[Case]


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
    for case in (ours(model, "unary gRPC"), native(model)):
        yield Comparison(case, [peer(model, "MLServer gRPC")])
        yield Comparison(case, [peer(model, "MLServer REST")])
        yield Comparison(case, [peer(model, "MLServer gRPC", "onnx")])
        if model == "table":
            yield Comparison(case, [ECHO])


def fastest(model: str, rest: str) -> Iterator[Comparison]:
    """Against mosec, by far the fastest peer. The batch size that suits it depends on the machine."""
    interfaces = ("unary gRPC", "stream", "stream, shared messages", rest)
    for case in (native(model), *(ours(model, interface) for interface in interfaces)):
        for runtime in RUNTIMES:
            yield Comparison(case, [peer(model, "mosec", runtime, batch=rows) for rows in (64, 128)])


def python() -> Iterator[Comparison]:
    """Python clients on both sides. MLServer and LitServe are slower than these even without a client."""
    rivals = [peer("table", "mosec by aiohttp", runtime) for runtime in RUNTIMES]
    yield Comparison(ours("table", "AsyncInferenceClient"), rivals)


def json_rest(model: str) -> Iterator[Comparison]:
    yield Comparison(ours(model, "JSON REST"), [peer(model, "LitServe")])


def alone(model: str) -> Iterator[Comparison]:
    on_torch = [
        peer(model, name, **UNBATCHED) for name in ("mosec", "MLServer gRPC", "MLServer REST", "LitServe")
    ]
    interfaces = ("unary gRPC", "stream", "JSON REST", "binary REST", "Open Inference gRPC")
    for case in (native(model), *(ours(model, interface) for interface in interfaces)):
        yield Comparison(case, on_torch)
        yield Comparison(case, [peer(model, "mosec", "onnx", **UNBATCHED)])


def beside_large() -> Iterator[Comparison]:
    for interface in ("unary gRPC", "JSON REST"):
        case = ours("table", interface)
        name = f"{case.name}, beside 10 MB requests"
        yield Comparison(replace(case, name=name, client=beside_large_calls(case.client)), [case])


def features(model: str, interface: str) -> Iterator[Comparison]:
    mixed = ours(model, interface)
    plain = replace(mixed, name=f"{mixed.name}, one λ", chosen_by="weight")
    variants = {"mixed λ": mixed}
    if model == "table":
        variants |= {
            "a goal": replace(plain, chosen_by="goal"),
            "a preset": replace(plain, chosen_by="preset"),
            "tokens on": replace(plain, server=Server("yoto", model, TOKEN)),
            "metrics scraped": replace(plain, client=scraped(plain.client)),
        }
    for name, case in variants.items():
        yield Comparison(replace(case, name=f"{mixed.name}, {name}"), [plain])


def processes() -> Iterator[Comparison]:
    """Two processes against one. Both may use both cores, which they share with the load."""
    case = ours("heavy", "binary REST")
    one, two = (
        replace(
            case, name=f"yoto, --processes {count}", server=Server("yoto", "heavy", {"processes": count}, 2)
        )
        for count in (1, 2)
    )
    yield Comparison(two, [one])


SECTIONS = [
    Section("unary-table", [*unary("table")]),
    Section("unary-conv", [*unary("conv")]),
    Section("fastest-conv", [*fastest("conv", "binary REST")]),
    Section("fastest-table", [*fastest("table", "JSON REST")]),
    Section("python-table", [*python()]),
    Section("json-table", [*json_rest("table")]),
    Section("json-conv", [*json_rest("conv")]),
    Section("alone-table", [*alone("table")], callers=1),
    Section("alone-conv", [*alone("conv")], callers=1),
    Section("beside-large", [*beside_large()], callers=1),
    Section("features-table", [*features("table", "unary gRPC")]),
    Section("features-conv", [*features("conv", "stream")]),
    Section("processes-heavy", [*processes()], callers=32),
]
