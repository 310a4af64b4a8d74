import io

import numpy as np
import pytest
import yaml
from huggingface_hub import hf_hub_download
from PIL import Image

from tests.support.codec import codec_bundle, photo
from tests.support.stack import publish, shared_stack
from yoto_client import InferenceClient
from yoto_engine.formats.images import encode_png
from yoto_engine.tasks.style.features import NETWORKS
from yoto_spec.errors import Conflict

SMALL = "timm/resnet18.a1_in1k"


def test_a_style_job_is_submitted_with_its_painting_and_served(run, tmp_path):
    try:
        hf_hub_download(SMALL, "model.safetensors", revision=NETWORKS[SMALL].revision)
    except OSError:
        pytest.skip(f"{SMALL} is not cached, and the Hugging Face hub is out of reach")
    up = shared_stack()
    np.savez(tmp_path / "views.npz", images=np.stack([photo(24, 24, seed=seed) for seed in range(24)]))
    Image.fromarray(photo(40, 50)).save(tmp_path / "The Wave.jpg")
    task = {"kind": "style", "styles": {"wave.1": "The Wave.jpg"}, "features": SMALL, "width": 4}
    job = {"model": "painter", "dataset": "views.npz", "task": task | {"image_size": 16, "style_size": 32}}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job | {"steps": 10, "batch_size": 4}))

    job = up.client.job(run("submit", "job.yaml", "--no-wait", "--url", up.url).stdout.strip())
    assert job.spec.task.styles == {"wave.1": up.client.dataset("The-Wave").id}
    with pytest.raises(Conflict, match=job.id):
        up.client.delete_dataset("The-Wave")
    assert up.client.wait(job.id).batch_size == 4
    up.client.delete_dataset("The-Wave", force=True)

    with InferenceClient(up.grpc) as client:
        reply = client.predict("painter", {"image": [encode_png(photo(33, 21))]}, weights={"wave.1": 10})
        assert client.model("painter").terms["wave.1"].scale == "log"
    assert Image.open(io.BytesIO(reply.outputs["image"][0])).size == (21, 33)
    assert reply.weights["wave.1"] == 10


def test_a_picture_is_compressed_and_comes_back_after_a_promotion(run, tmp_path):
    publish(tmp_path / "home", "codec", codec_bundle(), codec_bundle(1))
    (tmp_path / "a.png").write_bytes(original := encode_png(pixels := photo(70, 90)))
    assert "with codec@1 at" in run("compress", "codec", "a.png", "--min-psnr", 30).stdout
    assert (
        "each choose λ" in run("compress", "codec", "a.png", "--max-bytes", 9, "-w", "a=1", status=2).stderr
    )
    run("models", "promote", "codec@2")

    assert "a.png exists" in run("decompress", "codec", "a.yoto", status=2).stderr
    assert (tmp_path / "a.png").read_bytes() == original
    assert "with codec@1 at" in run("decompress", "codec", "a.yoto", "-o", "b.png").stdout
    error = np.square(np.asarray(Image.open(tmp_path / "b.png"), float) - pixels).mean()
    assert 10 * np.log10(255**2 / error) >= 30

    for ref in ("codec@1", "codec"):
        assert "is a codec" in run("models", "delete", ref, "--yes", status=4).stderr
    run("models", "delete", "codec@1", "--force")
    assert "was deleted" in run("decompress", "codec", "a.yoto", "-o", "c.png", status=2).stderr
    assert not (tmp_path / "c.png").exists()


def test_predict_writes_compressed_files_and_leaves_reading_them_to_decompress(run, tmp_path):
    publish(tmp_path / "home", "codec", codec_bundle())
    (tmp_path / "a.png").write_bytes(encode_png(photo(40, 40)))
    run("predict", "codec", "a.png", "-w", "distortion=0.002,0.1", "-o", "out")
    small, large = sorted((tmp_path / "out").glob("*.yoto"))
    assert small.stat().st_size < large.stat().st_size
    assert "yoto decompress" in run("predict", "codec", small, "--operation", "decompress", status=2).stderr
