import json

import pytest
from events import column

from .support import answers, counted, manifest, refusal, runs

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
