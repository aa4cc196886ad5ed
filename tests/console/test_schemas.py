import copy
import json
from pathlib import Path

import jsonschema
import pytest

from earwitness.reports.schemas import broken_promises, schemas, write_schemas
from earwitness_core.errors import MessageError

COMMITTED = Path(__file__).parents[2] / "schemas"
ALERT = "alert.v1.json"


def test_the_committed_schemas_are_those_of_the_message_types():
    committed = {path.name: json.loads(path.read_text()) for path in COMMITTED.glob("*.json")}
    for name, schema in schemas().items():
        assert broken_promises(committed[name], schema) == [], "this change needs a new schema_version"
        assert committed[name] == schema, "run: earwitness schemas schemas"


def test_real_messages_follow_their_schemas(monitor, fake_voice):
    stream = monitor.stream("call-1", 16_000)
    alerts = stream.feed(fake_voice[:96_000]) + stream.close()
    assert alerts
    for name, message in [*((ALERT, alert) for alert in alerts), ("scan-result.v1.json", stream.result())]:
        jsonschema.validate(message.model_dump(mode="json"), schemas()[name])


@pytest.mark.parametrize(
    ("change", "is_allowed"),
    [
        (lambda schema: schema["properties"].update(extra={"type": "string"}), True),
        (lambda schema: schema["properties"].pop("evidence"), False),
        (lambda schema: schema["properties"]["score"].update(type="string"), False),
        (lambda schema: schema["properties"]["state"]["enum"].append("reopened"), False),
        (lambda schema: schema["required"].remove("explanation"), False),
        (lambda schema: schema["$defs"]["Finding"]["properties"].pop("channel"), False),
        (lambda schema: (schema["properties"].update(x={"type": "string"}), schema["required"].append("x")), False),
    ],
)
def test_a_schema_may_only_gain_optional_fields(change, is_allowed):
    changed = copy.deepcopy(schemas()[ALERT])
    change(changed)
    assert (broken_promises(schemas()[ALERT], changed) == []) == is_allowed


def test_the_command_will_not_write_over_a_promise(tmp_path):
    published = schemas()[ALERT]
    published["properties"]["dropped"] = {"type": "string"}
    (tmp_path / ALERT).write_text(json.dumps(published))
    with pytest.raises(MessageError, match=r"Alert\.dropped"):
        write_schemas(tmp_path)
