"""Requests generated from the API's own OpenAPI document get no 5xx."""

import httpx
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error

from tests.support.bundles import demand_bundle
from tests.support.stack import publish, shared_stack

# Generated names exist only by luck, so half the requests take these instead.
KNOWN = {"ref": "fuzzed", "name": "fuzzed", "alias": "live", "dataset": "shop"}


def test_no_generated_request_is_a_server_error():
    up = shared_stack()
    publish(up.home, "fuzzed", demand_bundle())
    schema = schemathesis.openapi.from_dict(httpx.get(f"{up.url}/openapi.json", trust_env=False).json())
    operations = [result.ok() for result in schema.get_all_operations() if result.ok().path.startswith("/v1")]
    assert len(operations) > 30

    for operation in operations:
        modes = GenerationMode if operation.body else [GenerationMode.POSITIVE]

        @settings(max_examples=5, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes]), st.booleans())
        def call(case, known):
            if known and case.method != "DELETE" and case.path_parameters:
                case.path_parameters |= {key: KNOWN[key] for key in case.path_parameters if key in KNOWN}
            case.call_and_validate(base_url=up.url, checks=[not_a_server_error])

        call()
