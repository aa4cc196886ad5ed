"""The bundled weights against what the project claims for them, on a small set of its own. `-s` shows the figures.

The bars were set before any of this audio was scored. Each is the worse end of the 95% interval that docs/accuracy.md
gave for 0.2.0, since so small a set cannot hold a model to the figure itself. Raise them with the claims, and never
lower one to let weights in.
"""

from typing import NamedTuple

import numpy as np
import pytest

from earwitness.evaluation.metrics import equal_error_rate
from earwitness.training.corpus.channels import g711
from earwitness_core.audio import rms
from tests.accuracy.speakers import CODEC2, KTUBERLING, real_speakers, synthetic_voices

pytestmark = [
    pytest.mark.bundled,
    pytest.mark.skipif(
        not (CODEC2.exists() and KTUBERLING.exists()), reason="needs scripts/set-up.sh tests, on Debian"
    ),
]

CLIP = 4 * 16_000


class Claims(NamedTuple):
    highest_eer: float
    least_suspected: float
    least_confirmed: float


CLAIMS = {"clean": Claims(0.148, 0.72, 0.38), "g711": Claims(0.171, 0.74, 0.27)}
"""Under 1.2% of real streams may be confirmed, which of these is none."""


@pytest.fixture(scope="module")
def speakers():
    return real_speakers()


@pytest.fixture(scope="module")
def voices(tmp_path_factory):
    return synthetic_voices(tmp_path_factory.mktemp("voices"))


@pytest.fixture(params=CLAIMS)
def channel(request):
    return request.param


def through(channel, audio):
    return g711(audio) if channel == "g711" else audio


def alerts_of(monitor, audio):
    call = monitor.stream("call", 16_000)
    return call.feed(audio) + call.close()


def test_clips_of_four_seconds_are_told_apart(bundled_monitor, speakers, voices, channel):
    fake, scores = [], []
    for name, audio in (speakers | voices).items():
        for start in range(0, len(audio) - CLIP + 1, CLIP):
            score = bundled_monitor.scan(through(channel, audio[start : start + CLIP]), 16_000).score
            fake.append(name in voices)
            scores.append(0.5 if score is None else score)
    eer = equal_error_rate(np.array(fake), np.array(scores))
    print(f"{channel}: EER {eer:.1%} on {fake.count(False)} real and {sum(fake)} synthetic clips")
    assert eer <= CLAIMS[channel].highest_eer


def test_no_real_speaker_is_called_fake(bundled_monitor, speakers, channel):
    verdicts = {name: bundled_monitor.scan(through(channel, audio), 16_000).verdict for name, audio in speakers.items()}
    print(f"{channel}: {verdicts}")
    assert "fake" not in verdicts.values(), verdicts


def test_calls_that_turn_synthetic_are_suspected_and_confirmed(bundled_monitor, speakers, voices, channel):
    states = {}
    for (name, voice), opening in zip(voices.items(), speakers.values(), strict=False):
        call = np.concatenate([opening, voice * np.float32(rms(opening) / rms(voice))])
        alerts = alerts_of(bundled_monitor, through(channel, call))
        states[name] = {alert.state for alert in alerts if alert.end_s > len(opening) / 16_000}
    suspected = np.mean([bool(seen) for seen in states.values()])
    confirmed = np.mean(["confirmed" in seen for seen in states.values()])
    print(f"{channel}: {suspected:.0%} suspected and {confirmed:.0%} confirmed: {states}")
    assert suspected >= CLAIMS[channel].least_suspected, states
    assert confirmed >= CLAIMS[channel].least_confirmed, states
