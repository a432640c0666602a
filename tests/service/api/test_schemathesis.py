"""Valid and invalid requests generated from the OpenAPI document. HYPOTHESIS_PROFILE=long runs more, unseeded."""

import json

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from tests.service.cluster import Cluster
from tests.service.harness import FAST_SPEC, assert_success, make_price_frame, make_spread_frame
from tests.service.subprocesses import ADMIN_HEADERS

EXAMPLE_COUNT = settings.default.max_examples // 10


@pytest.fixture
def replica(service, tmp_path, database_url):
    """An API process without a worker, so that no generated request causes a provider fetch or a webhook call."""
    assert_success(service.upload_dataset("spread", make_spread_frame(make_price_frame().index)))
    service.add_model("desk", make_price_frame(), inputs={"term_10y2y": {"source": "dataset:spread"}})
    service.declare_model("gauss", prices="dataset:desk", kind="gaussian_hmm", **FAST_SPEC)
    with Cluster(tmp_path, database_url).skip_sample_models() as cluster:
        yield cluster.start_api().wait_until_ready()
        assert [line for line in cluster.read_log_records() if line["level"] == "error"] == []


def reject_json_constant(name):
    raise AssertionError(f"{name} is not JSON")


def fuzz_operation(operation, replica):
    cases = st.one_of(*(operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode))
    has_inputs = bool(list(operation.iter_parameters()) or operation.body)

    # Shrinking is useless here, because earlier requests have changed the state of the service.
    @settings(max_examples=EXAMPLE_COUNT, phases=[Phase.generate], database=None)
    @given(cases if has_inputs else operation.as_strategy(), st.sampled_from(["desk", "desk", "gauss", None]))
    def check_case(case, name):
        if name and "name" in (case.path_parameters or {}):
            case.path_parameters["name"] = name
        response = case.call(replica.url, headers=ADMIN_HEADERS, timeout=120)
        assert response.status_code != 500, response.text
        if response.status_code != 204 and "json" in response.headers.get("content-type", [""])[0]:
            json.loads(response.content, parse_constant=reject_json_constant)
            if (case.query or {}).get("format", "json") == "json":  # The document describes only JSON bodies.
                case.validate_response(response, checks=[content_type_conformance, response_schema_conformance])

    check_case()


@pytest.mark.timeout(0 if EXAMPLE_COUNT > 100 else 300)
@pytest.mark.long
def test_no_request_returns_500_nan_or_an_undocumented_response(replica, subtests):
    schema = schemathesis.openapi.from_dict(assert_success(replica.admin.get("/openapi.json"))).exclude(
        path="/v1/events"
    )
    # A test call would go to a generated URL.
    schema = schema.exclude(path="/v1/admin/webhooks/{name}/test")
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) > 35
    # Reads come first and deletions last, so that most requests find their model.
    for operation in sorted(operations, key=lambda item: (item.method.lower() == "delete", "/admin" in item.path)):
        with subtests.test(operation.label):
            fuzz_operation(operation, replica)
