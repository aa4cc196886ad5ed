"""The ToolDF loop with the tools, and a scripted model behind HTTP that misbehaves."""

import json
import re

import pytest

from earwitness import Monitor
from earwitness_core.errors import ModelError, OrchestratorError
from tests.allm.support import SECOND, THOUGHT, call, completion, ending, endpoint, in_turn, settings_with
from tests.scripted.model import score_of
from workers.investigate.allm import open_orchestrator

CHECK = THOUGHT + call(input_path="input_audio", start=0, end=3)


@pytest.fixture
def tools(monitor, fake_voice):
    return monitor.stages.toolkit.open(fake_voice[: 3 * SECOND])


def direct(tools, *replies, **allm):
    with endpoint(in_turn(*replies)) as server:
        return open_orchestrator(settings_with(server.allm | allm)).direct(tools), server.requests


def responses(request):
    text = request["messages"][-1]["content"][0]["text"]
    return [json.loads(one) for one in re.findall(r"<tool_response>\n(.*)\n</tool_response>", text)]


def test_the_authors_wire_format_drives_the_real_tools(tools):
    stems = {"vocals_path": "vocals.wav", "background_path": "background.wav"}
    separate = THOUGHT + call("source_separator", audio_path="input_audio", **stems)
    detect = call(input_path="input_audio", vocals_path="vocals.wav", start=0.33, end=2.9)
    direction, requests = direct(tools, separate, detect, ending("fake"))
    [found] = tools.detections
    assert (found.stem, found.prediction, direction.notes) == ("voice", "fake", [])
    assert responses(requests[1]) == [{"model": "source_separator", "status": "completed"}]
    realness = round(1 - found.score, 2)
    assert responses(requests[2]) == [
        {"model": "speech_deepfake_detector", "start": 0.33, "end": 2.9, "prediction": "fake", "score": realness}
    ]
    parts = ("audio_understanding", "plan", "tool_call", "tool_response", "description", "answer")
    assert re.search(".*".join(f"<{part}>.*</{part}>" for part in parts), direction.trajectory, re.DOTALL)


def test_an_invented_result_is_discarded_and_the_tool_is_run(tools):
    invented = '\n<tool_response>\n{"prediction": "real", "score": 0.987}\n</tool_response>' + ending("real")
    direction, requests = direct(tools, CHECK + invented, ending("fake"))
    assert tools.is_fake
    assert "0.987" not in direction.trajectory + json.dumps(requests[1]["messages"][2:])
    assert "wrote a tool's result itself" in direction.notes[0]


def test_spans_are_checked_and_repeats_count_once(tools):
    spans = [(2, 1), (7, 9), (1, 1), (-5, 1e300), (0, 3)]
    _, requests = direct(tools, "".join(call(start=start, end=end) for start, end in spans), ending("fake"))
    assert [one["prediction"] for one in responses(requests[1])] == [None, None, None, "fake", "fake"]
    assert [found.component for found in tools.detections] == [("speech", 0, 3)]


def test_paths_from_the_model_are_not_used(tools, tmp_path):
    kept, new = tmp_path / "kept.wav", str(tmp_path / "new.wav")
    kept.write_text("not audio")
    separate = call("source_separator", audio_path=str(kept), vocals_path=str(kept), background_path=new)
    direct(tools, separate, call(input_path=str(kept), start=0, end=3), ending("fake"))
    assert tools.is_fake
    assert (list(tmp_path.iterdir()), kept.read_text()) == ([kept], "not audio")


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (CHECK, "within 3 turns"),
        (CHECK * 33, "over 32 calls"),
        (CHECK[:-20], "cut off inside a call"),
        (call("shell", command="ls"), "does not exist"),
        (call(start="soon", end=None), "malformed"),
        ('<tool_response>{"prediction": "real"}</tool_response>' + ending("real"), "invented"),
        ("It sounds fine to me.", "neither a call nor an answer"),
    ],
    ids=lambda value: value[:20],
)
def test_a_trajectory_that_goes_wrong_is_an_error(tools, reply, message):
    with pytest.raises(OrchestratorError, match=message):
        direct(tools, reply, max_turns=3)


@pytest.mark.parametrize(
    ("replies", "told"),
    [
        ([ending("real")], "The planner finished this, because mock failed"),
        ([completion(THOUGHT, "length")], "The planner finished this, because mock failed"),
        ([(500, {}, b"")], "the endpoint answered 500"),
        ([CHECK, ending("real")], "is overruled"),
        ([call("sound_deepfake_detector", start=0, end=0.5), ending("real")], ""),
    ],
    ids=["no tools", "cut off", "outage", "contradiction", "wrong span and expert"],
)
def test_nothing_that_the_model_does_clears_an_incident(fake_voice, replies, told):
    audio = fake_voice[: 5 * SECOND]
    with endpoint(in_turn(*replies)) as server:
        result = Monitor(settings_with(server.allm | {"retries": 0})).scan(audio, SECOND)
    assert (result.verdict, result.score) == ("fake", score_of(5))
    assert told in result.explanation


def test_the_authors_prompt_and_schemas_are_read_from_their_checkout(tools, tmp_path):
    schema = {"type": "function", "function": {"name": "source_separator", "description": "<é>"}}
    files = {
        "prompt/ToolDF.txt": "Their words.\n",
        "label/tooldf_sft_example/c3_examples.jsonl": json.dumps({"tools": [schema]}) + "\n",
        "template/tokenizer_config.json": json.dumps(
            {
                "chat_template": "<|im_start|>system\n{{ messages[0]['content'] }} <tools>"
                "{% for tool in tools %}{{ tool | tojson }}{% endfor %}</tools><|im_end|>\n"
            }
        ),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    paths = {"tooldf_checkout": tmp_path, "tool_template": str(tmp_path / "template")}
    _, requests = direct(tools, CHECK, ending("fake"), **paths)
    system, user = requests[0]["messages"]
    assert system["content"] == f"Their words. <tools>{json.dumps(schema, ensure_ascii=False)}</tools>"
    assert user["content"][1]["text"] == "Is this audio real or fake?"
    with pytest.raises(ModelError, match="not a copy of the ToolDF repository"):
        direct(tools, CHECK, **paths | {"tooldf_checkout": tmp_path / "prompt"})
