"""Everything that can be known to be wrong with a job before it runs."""

from collections.abc import Mapping

from yoto_engine.rows import check_type
from yoto_engine.splits import check_split
from yoto_engine.tasks.installed import typed_config
from yoto_spec.datasets import Profile, label_key
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.jobs import JobSpec
from yoto_spec.limits import Limits
from yoto_spec.weights import WeightSpace


def check_job(spec: JobSpec, data: Profile, held_out: Mapping[str, Profile], limits: Limits) -> WeightSpace:
    """Refuse a job that does not suit its datasets; otherwise give the λ that it trains for."""
    config = typed_config(spec.task)
    space = WeightSpace.of(config.terms(data), spec.weights, spec.sampling)
    check_split(spec.split, data)
    limits.check("max_parameters", config.fewest_parameters(data), "task: the network's number of parameters")
    for part in spec.split.datasets:
        field, other = f"split.{part}", held_out[part]
        for column in config.columns(data):
            check_type(other.column(column.name, field), column.type, field)
        if (target := config.strata(data)) is not None:
            known, found = data.column(target, field).counts, other.column(target, field).counts
            if known and (
                new := [label for label in found or () if label_key(label) not in map(label_key, known)]
            ):
                raise InvalidInput(
                    f"{field}: {quote(target)} has the class {quote(new[0])}, which the training data lacks; "
                    f"spell the classes alike ({', '.join(known)})"
                )
    return space
