"""Small specs and bundles for tests that store them without training anything."""

from yoto_spec.job.spec import JobSpec
from yoto_spec.job.weights import Term, WeightSpace
from yoto_spec.model.fronts import Front
from yoto_spec.model.manifest import Bundle, Manifest, ModelSize


def job_spec(**fields):
    return JobSpec.model_validate({"model": "m", "dataset": "d", "task": {"kind": "vae"}} | fields)


def bundle_of(content=b"parameters"):
    files = {"parameters.safetensors": content}
    manifest = Manifest(
        task="vae",
        package="yoto-serve",
        operations={},
        space=WeightSpace(terms={"kl": Term()}),
        size=ModelSize(parameters=1, sparsity=0, bytes=len(content)),
        runtime="torch",
        spec=job_spec(),
        front=Front(points=[], rows=0),
        blueprint=None,
        graphs={},
        files=Bundle.checksums(files),
    )
    return Bundle(manifest, files)
