import json

import pytest
from events import column, next_outcome, until_exists

from .support import answers, counted, manifest, refusal, runs, sh

SCHEMA = {
    "type": "object",
    "required": ["count"],
    "properties": {"count": {"$ref": "#/$defs/natural"}},
    "$defs": {"natural": {"type": "integer", "minimum": 0}},
}


@pytest.mark.parametrize("flag", [json.dumps(SCHEMA), "@schema.json"], ids=["inline", "file"])
def test_only_a_result_that_meets_the_schema_is_ok(dispatcher, flag):
    dispatcher.write("schema.json", json.dumps(SCHEMA))
    tasks = [answers("met", {"count": 0}), answers("missed", {"count": -1})]
    assert column(dispatcher.batch("--schema", flag, tasks=tasks), "status") == ["ok", "bad_result"]


@pytest.mark.parametrize(
    "result, cause", [({}, "count"), ({"count": "x" * 999}, "count"), ([], "object")]
)
def test_the_error_says_what_is_wrong(dispatcher, result, cause):
    [outcome] = dispatcher.batch(tasks=[answers("a", result, schema=SCHEMA)])
    assert outcome["status"] == "bad_result"
    assert "result" not in outcome
    assert cause in outcome["error"]
    assert len(outcome["error"]) <= 200


def test_a_schema_applies_to_what_an_adapter_made(dispatcher):
    schema = {"properties": {"text": {"pattern": "^1"}}}
    tasks = [answers(str(n), n, schema=schema, adapter="text") for n in (1, 2)]
    assert column(dispatcher.batch(tasks=tasks), "status") == ["ok", "bad_result"]


@pytest.mark.parametrize("schema", ['{"type": "nonsense"}', '{"$ref": "OTHER"}'])
def test_an_unusable_schema_runs_nothing(dispatcher, schema):
    schema = json.loads(schema.replace("OTHER", dispatcher.write("other.json", "{}").as_uri()))
    tasks = manifest(dispatcher, counted("a"), counted("b", schema=schema))
    assert "schema" in refusal(dispatcher.call("batch", tasks))
    assert runs(dispatcher) == []


def test_a_slow_check_does_not_make_a_neighbour_time_out(dispatcher):
    # Each item is compared with each bound, which takes about half a minute. The test does not
    # wait for the end of that.
    schema = {"items": {"allOf": [{"minimum": -n} for n in range(10_000)]}}
    dispatcher.write("result", json.dumps([0] * 300_000))
    checked = sh("checked", f"{until_exists('started')}cat result; touch printed", schema=schema)
    # It prints more than a pipe holds, so it can end only while the dispatcher reads.
    code = f"touch started; {until_exists('printed')}sleep 0.5; seq 200000 >&2; echo {{}}"
    tasks = manifest(dispatcher, checked, sh("neighbour", code, timeout=10))
    first = next_outcome(dispatcher.start("batch", "--unordered", "--allow-write=.", tasks))
    assert (first["id"], first["status"]) == ("neighbour", "ok")
