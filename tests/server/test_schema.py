"""Requests generated from the OpenAPI description meet no server error, and answers match it.

For a longer run, set THREADKEEP_TEST_EXAMPLES to the number of requests for each operation.
"""

import os

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from tests.support.serving import ok

EXAMPLES = int(os.environ.get("THREADKEEP_TEST_EXAMPLES", "3"))
CHECKS = [not_a_server_error, content_type_conformance, response_schema_conformance]


@pytest.mark.timeout(60 * EXAMPLES)
def test_generated_requests_find_no_server_error(serve):
    server = serve()
    http, ada = server.admin, server.store.user("ada")
    schema = schemathesis.openapi.from_dict(ok(http.get("/openapi.json")))

    def stock():
        """Things that exist, so that requests get past a 404."""
        run = ok(http.post("/api/chat", json={"message": "hello", "user": "ada"}))
        ada.knowledge.add_text("hello", id="d")
        ada.artifacts.save("a", "hello")
        known = {"user": "ada", "id": "d", "name": "a", "namespace": "default", "after": None}
        return run | known | {"fact_id": ada.memory.add("hello").id}

    for operation in (result.ok() for result in schema.get_all_operations()):
        known = stock()

        @settings(max_examples=EXAMPLES, phases=[Phase.generate])
        @given(st.just(known), st.booleans(), st.one_of(*strategies(operation)))
        def check(known, made_up, case):
            for values in () if made_up else (case.query, case.path_parameters):
                if isinstance(values, dict):
                    values.update((name, known[name]) for name in values.keys() & known.keys())
            headers = {"Authorization": f"Bearer {server.secret}"}
            case.call_and_validate(base_url=server.url, headers=headers, checks=CHECKS)

        check()


def strategies(operation):
    modes = list(schemathesis.GenerationMode)
    takes_input = any(True for _ in operation.iter_parameters()) or operation.body
    return [operation.as_strategy(generation_mode=m) for m in (modes if takes_input else modes[:1])]
