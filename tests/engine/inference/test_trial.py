"""A pushed file is untrusted, and no version is published before it has answered."""

import io
import json
import zipfile
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.support.bundles import demand_bundle
from tests.support.saved import plain
from yoto_engine import load
from yoto_engine.export.inspection import inspect_saved
from yoto_engine.formats.model_files import read_zip
from yoto_engine.formats.tensor_files import PARAMETERS, pack, unpack
from yoto_engine.inference.sample_requests import check_stored_answers
from yoto_engine.inference.trial import ServingTrial, read_pushed
from yoto_spec.config.limits import GIB, Limits
from yoto_spec.errors import InvalidInput, TooLarge, TrainingFailed
from yoto_spec.model.manifest import Bundle


def forged(change):
    """The plain model's file after `change(manifest, graph, files)`, with checksums and size that fit."""
    bundle = load(plain()[1]).bundle
    manifest, files = bundle.manifest.model_dump(mode="json"), dict(bundle.files)
    model = onnx.load_from_string(files.pop("predict.onnx"))
    change(manifest, model.graph, files)
    files.setdefault("predict.onnx", model.SerializeToString())
    manifest["files"], manifest["size"]["bytes"] = Bundle.checksums(files), sum(map(len, files.values()))
    return zipped({"manifest.json": json.dumps(manifest), **files})


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return file.getvalue()


def check(data, limits=None):
    """What the trial's process does first."""
    bundle = read_zip(io.BytesIO(data), limits or Limits())
    inspect_saved(bundle, Limits())
    check_stored_answers(bundle)


def outside_tensor():
    tensor = numpy_helper.from_array(np.zeros(4, np.uint8), "borrowed")
    onnx.external_data_helper.set_external_data(tensor, "notes.txt")
    tensor.ClearField("raw_data")
    return tensor


def in_a_branch(manifest, graph, files):
    branch = helper.make_graph([helper.make_node("Constant", [], ["c"], value=outside_tensor())], "b", [], [])
    graph.node.append(helper.make_node("If", ["x"], ["y"], then_branch=branch, else_branch=branch))


def other_parameters(manifest, graph, files):
    files[PARAMETERS] = pack({name: 2 * array for name, array in unpack(files[PARAMETERS]).items()})


def port(manifest, side):
    return manifest["operations"]["predict"][side][0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m, g, f: g.initializer.append(outside_tensor()), "outside file 'notes.txt'"),
        (in_a_branch, "outside file 'notes.txt'"),
        (lambda m, g, f: setattr(g.initializer[0].external_data[0], "value", "../x"), "outside file '../x'"),
        (lambda m, g, f: setattr(g.node[0], "domain", "com.example"), "custom operator 'com.example::"),
        (lambda m, g, f: setattr(g.node[0], "op_type", "PythonOp"), "custom operator 'PythonOp'"),
        (lambda m, g, f: setattr(g.node[0], "op_type", "Loop"), "has a Loop"),
        (lambda m, g, f: f.update({"predict.onnx": b"\xff" * 9}), "graph or tensors are damaged"),
        (lambda m, g, f: f.update({PARAMETERS: b"no tensors"}), "graph or tensors are damaged"),
        (lambda m, g, f: f.update({PARAMETERS: pack({})}), "the parameter .* is missing"),
        (lambda m, g, f: f.update({"../log/1.json": b"{}"}), "'../log/1.json' is missing, or is no file"),
        (other_parameters, "does not give the 'output' that was saved"),
        (lambda m, g, f: m.update(runtime="torch", task="vae"), "not one plain graph"),
        (lambda m, g, f: m.update(procedural=True, task="codec"), "not one plain graph"),
        (lambda m, g, f: m.update(format=9), "upgrade yoto-serve"),
        (lambda m, g, f: m.pop("space"), "manifest.json is damaged .space: this is required"),
        (lambda m, g, f: port(m, "inputs").update(name="x"), "the graph has other inputs"),
        (lambda m, g, f: port(m, "inputs").update(shape=[5]), "'input' has another type or shape"),
        (lambda m, g, f: port(m, "outputs").update(name="y"), "the graph has other outputs"),
        (lambda m, g, f: port(m, "outputs").update(dtype="int64"), "'output' has another type or shape"),
        (lambda m, g, f: m["space"]["terms"]["size"]["weight"].update(high=100), "other terms or ranges"),
        (lambda m, g, f: m["front"]["points"][0]["weights"].update(size=99), "a point outside the ranges"),
        (lambda m, g, f: m["front"]["points"][0]["losses"].update(size=float("nan")), "not finite"),
        (lambda m, g, f: m["front"].update(supplied=False), "not marked as supplied"),
    ],
)
def test_a_forged_file_is_refused_with_the_cause(change, message):
    with pytest.raises(InvalidInput, match=message):
        check(forged(change))


def test_a_file_with_any_byte_changed_is_refused_or_unharmed():
    data, random = plain()[1].read_bytes(), np.random.default_rng(0)
    whole, refused = read_zip(io.BytesIO(data), Limits()), 0
    for place in [*random.integers(len(data), size=200), *range(len(data) - 300, len(data))]:
        try:
            changed = data[:place] + bytes([data[place] ^ 0x55]) + data[place + 1 :]
            assert read_zip(io.BytesIO(changed), Limits()) == whole
        except InvalidInput:
            refused += 1
    assert refused > 300


def test_a_file_that_unpacks_to_too_much_is_not_unpacked():
    with pytest.raises(TooLarge, match="YOTO_MAX_MODEL_BYTES"):
        check(zipped({"manifest.json": bytes(10**6)}), Limits(max_model_bytes=10**5))


def test_a_good_file_passes_its_trial_and_a_cut_one_does_not(tmp_path):
    assert read_pushed(plain()[1], Limits()) == load(plain()[1]).bundle
    (cut := tmp_path / "cut.zip").write_bytes(plain()[1].read_bytes()[:-30])
    with pytest.raises(InvalidInput, match="damaged, or is not a zip file"):
        read_pushed(cut, Limits())


def with_work(side, products):
    """Adds nothing to the output, after that many products of square matrices."""

    def change(manifest, graph, files):
        output, graph.node[-1].output[0] = graph.node[-1].output[0], "answer"
        graph.initializer.append(numpy_helper.from_array(np.array([side, side]), "sides"))
        graph.initializer.append(helper.make_tensor("nothing", TensorProto.FLOAT, [], [0]))
        graph.node.extend(
            [
                helper.make_node("ReduceSum", ["answer"], ["sum"], keepdims=0),
                helper.make_node("Mul", ["sum", "nothing"], ["zero"]),
                helper.make_node("Expand", ["zero", "sides"], ["m0"]),
                *(helper.make_node("MatMul", [f"m{at}", "m0"], [f"m{at + 1}"]) for at in range(products)),
                helper.make_node("ReduceSum", [f"m{products}"], ["total"], keepdims=0),
                helper.make_node("Add", ["answer", "total"], [output]),
            ]
        )

    return change


@pytest.mark.parametrize(
    ("change", "limits", "message"),
    [
        (with_work(30_000, 0), Limits(max_trial_bytes=GIB), "YOTO_MAX_TRIAL_BYTES"),
        (with_work(2000, 2000), Limits(max_trial_seconds=1), "YOTO_MAX_TRIAL_SECONDS"),
    ],
)
def test_a_graph_that_needs_too_much_costs_only_its_own_process(tmp_path, change, limits, message):
    check(forged(with_work(4, 2)))
    (path := tmp_path / "greedy.zip").write_bytes(forged(change))
    with pytest.raises(TooLarge, match=message):
        read_pushed(path, limits)


def test_a_trained_version_must_answer_requests():
    bundle = demand_bundle()
    with ServingTrial(Limits()) as trial:
        trial.check(bundle)
    files = {**bundle.files, "predict.onnx": load(plain()[1]).bundle.files["predict.onnx"]}
    broken = replace(
        bundle, files=files, manifest=bundle.manifest.model_copy(update={"files": Bundle.checksums(files)})
    )
    with (
        ServingTrial(Limits()) as trial,
        pytest.raises(TrainingFailed, match="cannot be served: the model fails"),
    ):
        trial.check(broken)
