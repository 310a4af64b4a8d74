"""The Dockerfile's images, built and run by buildah in a chroot, which needs no daemon.

Debian with its own Python 3.11 stands in for the base image, and pip takes its wheels from a folder.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.bundles import DEMAND, SHOP_INPUTS, shop_columns, write_csv
from tests.support.compose import ROOT, Services
from tests.support.stack import environment
from yoto_client import Client, InferenceClient

pytestmark = [
    pytest.mark.packaging,
    pytest.mark.skipif(
        os.geteuid() != 0 or not (shutil.which("buildah") and shutil.which("mmdebstrap")),
        reason="building images needs root, buildah and mmdebstrap",
    ),
]

USER = 10001


class Builder:
    """buildah, with its images and containers in a folder of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.command = ["buildah", "--root", folder / "storage", "--runroot", folder / "run"]

    def __call__(self, *arguments):
        return subprocess.check_output([*self.command, *arguments], text=True, env=environment()).strip()

    def make_base(self):
        (name,) = re.findall(r"^FROM (\S+) AS base", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
        archive, settings = self.folder / "base.tar", self.folder / "pip.conf"
        packages = "--include=python3,python3-venv"
        subprocess.run(
            ["mmdebstrap", "--quiet", "--variant=minbase", packages, "bookworm", archive], check=True
        )
        settings.write_text("[global]\nno-index = true\nfind-links = /wheels\n")
        container = self("from", "scratch")
        self("add", container, archive, "/")
        self("copy", container, settings, "/etc/pip.conf")
        self("config", "--env", "PATH=/usr/sbin:/usr/bin", container)
        self("commit", "--quiet", container, name)
        self("tag", name, "base")

    def download_wheels(self):
        options = ["--quiet", "--dest", self.folder / "wheels", "--constraint", ROOT / "constraints.txt"]
        # redis needs async-timeout only before Python 3.11.3, and Debian's is 3.11.2.
        packages = [f"{ROOT}[native]", "hatchling", "async-timeout"]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, *packages], check=True)

    def build(self, name, *options):
        offline = ["--isolation=chroot", "--pull=never", f"--volume={self.folder / 'wheels'}:/wheels:ro"]
        self("build", *offline, "--tag", name, *options, ROOT)
        return name

    def container(self, image):
        return self("from", "--pull=never", image)

    def files(self, image):
        return Path(self("mount", self.container(image)))

    def run(self, container, arguments, *options):
        return [*self.command, "run", "--isolation=chroot", *options, container, "--", *arguments]


class Containers(Services):
    """The services in their images, as the images' user. Redis, whose image is not ours, is a process."""

    def __init__(self, folder, builder, images):
        super().__init__(folder, programs=folder)
        self._builder = builder
        self._containers = {name: builder.container(image) for name, image in images.items()}

    def launch(self, name, arguments, variables, log):
        if name == "redis":
            return super().launch(name, arguments, variables, log)
        container = self._containers[name]
        options = [f"--env={key}={value}" for key, value in variables.items()]
        for volume, mount, *flags in (each.split(":") for each in self.all[name]["volumes"]):
            self._create_volume(self.folder / volume, Path(self._builder("mount", container) + mount))
            options.append(":".join([f"--volume={self.folder / volume}", mount, *flags]))
        command = self._builder.run(container, arguments, "--cap-drop=ALL", *options)
        return subprocess.Popen(command, env=environment(), stdin=subprocess.DEVNULL, stderr=log)

    def _create_volume(self, volume, mount_point):
        """Docker gives a new volume the owner and mode of the folder that it is mounted on."""
        if not volume.exists():
            shutil.copytree(mount_point, volume)
            os.chown(volume, mount_point.stat().st_uid, mount_point.stat().st_gid)

    def terminate(self, process):
        """The signal goes to the container's own command, since buildah would kill it."""
        if process.poll() is None:
            ours = psutil.Process(process.pid)
            inside = (each for each in ours.children(recursive=True) if each.name() == "yoto")
            next(inside, ours).terminate()


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    builder = Builder(tmp_path_factory.mktemp("images"))
    try:
        builder.make_base()
        builder.download_wheels()
        yield builder
    finally:
        builder("rm", "--all")
        builder("rmi", "--all", "--force")
        shutil.rmtree(builder.folder / "wheels", ignore_errors=True)


@pytest.fixture(scope="module")
def full(builder):
    task = ROOT / "examples/restoration"
    return builder.build("full", f"--build-context=task={task}", "--build-arg=INSTALL_TASK=yes")


@pytest.fixture(scope="module")
def inference(builder):
    return builder.build("inference", "--target=inference")


def size(folder):
    return sum(path.lstat().st_size for path in folder.rglob("*"))


def test_the_inference_image_adds_at_most_400_mb(builder, inference):
    files = builder.files(inference)
    added = size(files) - size(builder.files("base"))
    print(f"the inference image adds {added / 1e6:.0f} MB")
    assert added <= 400e6
    assert not list(files.glob("opt/yoto/lib/*/site-packages/torch"))


def test_the_full_image_has_your_own_task(builder, full):
    program = "from yoto_engine.task.registry import find_task; print(find_task('restoration').load())"
    subprocess.run(builder.run(builder.container(full), ["python", "-c", program]), check=True)


def test_the_services_run_a_whole_job_and_both_images_serve_it(builder, full, inference, tmp_path):
    images = dict.fromkeys(["tokens", "api", "worker", "inference"], full)
    services = Containers(tmp_path, builder, images)
    assert services.start("tokens").wait() == 0
    with (
        services.running("redis"),
        services.running("api", "worker", "inference"),
        Client(services.api, token=services.token("manage")) as client,
        InferenceClient(services.grpc, token=services.token("predict")) as predictions,
    ):
        client.upload(write_csv(tmp_path / "shop.csv", shop_columns()))
        client.wait(client.submit({"model": "m", "dataset": "shop", "task": DEMAND, "steps": 300}).id)
        demand = predictions.predict("m", SHOP_INPUTS, weights={"under": 1}).outputs["demand"]
    assert list(demand[:2]) == pytest.approx([52.5, 29], abs=4)
    assert {path.stat().st_uid for path in (tmp_path / "data").rglob("*")} == {USER}

    small = Containers(tmp_path, builder, {"inference": inference})
    with small.running("inference"), InferenceClient(small.grpc, token=small.token("predict")) as predictions:
        assert predictions.predict("m", SHOP_INPUTS, weights={"under": 1}).outputs["demand"] == pytest.approx(
            demand
        )
