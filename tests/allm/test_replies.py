"""The reply parsers: they read what training writes, and no other reply raises anything but OrchestratorError."""

import json
import math
import random
import re
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest

from earwitness.training.allm.lessons import trajectory
from earwitness.training.corpus.composer import Part
from earwitness_core.errors import OrchestratorError
from tests.allm.support import RATIONALE
from workers.investigate.allm.chat import Clip, Deadline
from workers.investigate.allm.iclad.case import Case, Example
from workers.investigate.allm.iclad.writing import decide
from workers.investigate.allm.segments import Segments, segments_of
from workers.investigate.allm.tooldf.compact import Compact
from workers.investigate.allm.tooldf.hermes import Hermes
from workers.investigate.allm.tooldf.turns import SEPARATOR, components_of
from workers.investigate.components import Component

DIALECTS = [Compact(), Hermes("rules")]
SCENE = [Component("speech", 0.3, 4.2), Component("singing", 4.2, 12.0), Component("music", 0.0, 12.0)]
CLIP = Clip(np.zeros(0, np.float32), Segments((0, 3, 42, 120), np.zeros((3, 4), np.float32)))
SCRAPS = [
    *["<tool_call>", "</tool_call>", "<tool_response>", "<answer>", "</answer>", "NaN", "1e999", "null", "\\ud800"],
    *["\ud800", "[" * 3000, "9" * 5000, "Call: ", "fake", *'{}":,-.\\\n\r\0\x85\u0663'],
]


def lesson(dialect, fake):
    return trajectory(dialect, CLIP, [Part(one, fake, "") for one in SCENE], np.random.default_rng(1))


def mutations(replies, count=1500):
    rng = random.Random(0)
    for _ in range(count):
        text = rng.choice(replies)
        for _ in range(rng.randint(1, 3)):
            start = rng.randint(0, len(text))
            text = text[:start] + rng.choice([*SCRAPS, "", *replies]) + text[start + rng.choice([0, 1, 5, 999]) :]
        yield text


def opinion_in(reply):
    examples = [Example(CLIP, label) for label in ("real", "fake") * 5]
    model = SimpleNamespace(chat=lambda *_: SimpleNamespace(ask=lambda *_: reply))
    return decide(model, Case(CLIP, examples), "pairwise", Deadline(9))


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("fake", [False, True])
def test_a_lesson_reads_back_as_its_ground_truth(dialect, fake):
    turns = [dialect.parse(reply, not at) for at, (_, reply) in enumerate(lesson(dialect, fake).exchanges)]
    assert [one for turn in turns for one in turn.calls] == [SEPARATOR, *SCENE]
    assert turns[-1].answer == ("fake" if fake else "real")


@pytest.mark.parametrize("dialect", DIALECTS)
def test_captions_and_calls_do_not_depend_on_authenticity(dialect):
    real, fake = ([reply for _, reply in lesson(dialect, label).exchanges[:-1]] for label in (False, True))
    assert real == fake
    assert not re.search(r"\b(real|fake|synthetic|genuine)\b", "".join(real))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_fuzzed_trajectories(dialect):
    parsed = 0
    for number, reply in enumerate(mutations([reply for _, reply in lesson(dialect, True).exchanges])):
        with suppress(OrchestratorError):
            turn = dialect.parse(reply, is_first=number % 2 == 0)
            assert bool(turn.calls) != bool(turn.answer)
            assert all(math.isfinite(one.duration_s) for one in components_of(turn.calls))
            assert "<tool_response>" not in turn.text
            parsed += 1
    assert 0 < parsed < number


def test_fuzzed_opinions():
    valid = f"```json\n{json.dumps(RATIONALE | {'label': 'fake'})}\n```"
    assert opinion_in(valid)[0] == "fake"
    decided = 0
    for reply in mutations([valid], 600):
        with suppress(OrchestratorError):
            label, rationale = opinion_in(reply)
            assert label in ("real", "fake")
            assert all(text.encode() for text in rationale)
            decided += 1
    assert 0 < decided < 600


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"for_real": " "}, "empty"),
        ({"for_real": "One or two sentences on whatever in this recording suggests that it is genuine."}, "echoed"),
        ({"for_real": RATIONALE["for_fake"]}, "echoed"),
        ({"for_fake": "Hello, I am calling about my account balance."}, "transcript"),
        ({"label": "unsure"}, "lacks the fields"),
    ],
)
def test_empty_echoed_and_transcribed_evidence_is_rejected(change, message):
    with pytest.raises(OrchestratorError, match=message):
        opinion_in(json.dumps(RATIONALE | {"label": "fake"} | change))


@pytest.mark.parametrize("frames", [1, 4, 7, 300, 3200])
def test_a_timeline_covers_any_clip_in_a_few_stretches(frames):
    levels = np.random.default_rng(frames).random((frames // 50 + 1, 4), np.float32).repeat(50, axis=0)[:frames]
    ticks = segments_of(levels).ticks
    assert (ticks[0], ticks[-1]) == (0, max(1, round(frames / 5)))
    assert list(ticks) == sorted(set(ticks))
    assert len(ticks) <= 9
