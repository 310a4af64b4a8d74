"""A trained model as a careful user would put it behind another server.

Whole batches are converted at once. Nothing is validated or counted, and a reply holds only the outputs.
"""

import base64
import gc
import io
import math
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from PIL import Image

from yoto_engine.formats.images import encode_png
from yoto_engine.formats.onnx_sessions import WEIGHTS, Function, graph_file
from yoto_engine.formats.ports import COLUMNS, UNSEEN, Array, port_type
from yoto_engine.formats.tensor_files import PARAMETERS, unpack
from yoto_spec.model.manifest import Bundle

Json = dict[str, Any]


def on_torch(bundle: Bundle, operation: str) -> Function:
    from yoto_engine.export.bundle import restore  # a peer on ONNX Runtime need not load torch
    from yoto_engine.export.operation_module import OperationModule

    return OperationModule(restore(bundle), operation).on_arrays


def on_onnx(bundle: Bundle, operation: str) -> Function:
    """The graph that we serve, with ONNX Runtime's own defaults where ours give up speed to save memory."""
    import onnxruntime

    stored, used = unpack(bundle.files[PARAMETERS]), list(bundle.manifest.graphs[operation])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(stored[name]) for name in used]
    options.add_external_initializers(used, values)
    session = onnxruntime.InferenceSession(
        bundle.files[graph_file(operation)], options, ["CPUExecutionProvider"]
    )
    names = [node.name for node in session.get_inputs()]
    return lambda arrays: session.run(None, dict(zip(names, arrays.values(), strict=True)))


class Network:
    def __init__(self, bundle: Bundle, runtime: str) -> None:
        operation, self.ports = next(iter(bundle.manifest.operations.items()))
        self._function = {"torch": on_torch, "onnx": on_onnx}[runtime](bundle, operation)
        self._decoders = {port.name: port_type(port).decode for port in self.ports.outputs}
        space = bundle.manifest.space
        self._middle = np.array([space.middle[term] for term in space.terms], np.float32)
        (self._dial,) = (index for index, term in enumerate(space.terms) if term in space.ranges)

    def run(self, name: str, inputs: Array, weights: Any) -> dict[str, Array]:
        matrix = np.tile(self._middle, (len(inputs), 1))
        matrix[:, self._dial] = weights
        outputs = self._function({name: inputs, WEIGHTS: matrix})
        return {
            key: decode(each) for (key, decode), each in zip(self._decoders.items(), outputs, strict=True)
        }


class TableModel(Network):
    """From `{"row": {column: value}, "weight": λ}` to `{output: value}`."""

    def __init__(self, bundle: Bundle, runtime: str) -> None:
        super().__init__(bundle, runtime)
        self._codes = {
            port.name: port.labels and {None: math.nan} | {label: at for at, label in enumerate(port.labels)}
            for port in self.ports.inputs
        }

    def on_json(self, requests: list[Json]) -> list[Json]:
        rows = [request["row"] for request in requests]
        columns = [
            [codes.get(row[name], UNSEEN) for row in rows] if codes else [row[name] for row in rows]
            for name, codes in self._codes.items()
        ]
        outputs = self.run(COLUMNS, np.array(columns, np.float64).T, [each["weight"] for each in requests])
        answers = zip(*(array.tolist() for array in outputs.values()), strict=True)
        return [dict(zip(outputs, answer, strict=True)) for answer in answers]

    def on_bytes(self, bodies: list[bytes]) -> list[bytes]:
        return list(map(orjson.dumps, self.on_json(list(map(orjson.loads, bodies)))))


class PictureModel(Network):
    def on_json(self, requests: list[Json]) -> list[Json]:
        """As `TableModel`, with pictures as PNG files in base64, which is how our JSON routes have them."""
        files = (io.BytesIO(base64.b64decode(request["row"]["image"])) for request in requests)
        pixels = np.stack([np.asarray(Image.open(file)) for file in files])[..., None]
        pictures = self.run("image", pixels, [request["weight"] for request in requests])["image"]
        return [{"image": base64.b64encode(encode_png(picture)).decode()} for picture in pictures]

    def on_bytes(self, bodies: list[bytes]) -> list[bytes]:
        """From λ as a float32 and then the pixels, to pixels."""
        batch = np.frombuffer(
            b"".join(bodies), [("weight", "<f4"), ("pixels", "u1", self.ports.inputs[0].shape)]
        )
        pictures = self.run("image", np.ascontiguousarray(batch["pixels"]), batch["weight"])["image"]
        return [picture.tobytes() for picture in pictures]


def load(path: str, runtime: str) -> TableModel | PictureModel:
    bundle: Bundle = pickle.loads(Path(path).read_bytes())
    model = (TableModel if bundle.manifest.task == "supervised" else PictureModel)(bundle, runtime)
    gc.freeze()  # or each full collection walks through all of torch
    return model
