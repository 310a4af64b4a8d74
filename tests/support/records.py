"""Small specs and bundles for tests that store them without training anything."""

from yoto_spec.fronts import Front
from yoto_spec.jobs import JobSpec
from yoto_spec.models import Bundle, Manifest, Size
from yoto_spec.weights import Term, WeightSpace


def job_spec(**fields):
    return JobSpec.model_validate({"model": "m", "dataset": "d", "task": {"kind": "vae"}} | fields)


def bundle_of(content=b"parameters"):
    files = {"parameters.safetensors": content}
    manifest = Manifest(
        task="vae",
        package="yoto-serve",
        operations={},
        space=WeightSpace(terms={"kl": Term()}),
        size=Size(parameters=1, sparsity=0, bytes=len(content)),
        runtime="torch",
        spec=job_spec(),
        front=Front(points=[], rows=0),
        blueprint=None,
        graphs={},
        files=Bundle.checksums(files),
    )
    return Bundle(manifest, files)
