"""Draws one call: a room, noise, the handset's processing, and the networks between it and the monitor."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TypeVar

import numpy as np

from earwitness.training.chain import assets, neural_suppressors, speech_codecs, suppressors
from earwitness.training.chain.rooms import Rooms
from earwitness.training.corpus import channels
from earwitness.training.corpus.channels import TELEPHONE_RATE, Codec, Rng, mix, set_level, through_codec
from earwitness.training.corpus.manifest import Recording
from earwitness_core.audio import Samples
from streamer.media.decode import read_mono
from workers.models.files import BUNDLED_MODEL_DIR

Choice = TypeVar("Choice")


def _loss(rng: Rng) -> float:
    return rng.uniform(0.01, 0.12) if rng.random() < 0.15 else 0.0


def _amr_nb(audio: Samples, rng: Rng) -> Samples:
    return speech_codecs.amr_nb(audio, rng, int(rng.choice([0, 2, 4, 5, 7, 7, 7])), _loss(rng), rng.random() < 0.4)


def _amr_wb(audio: Samples, rng: Rng) -> Samples:
    return speech_codecs.amr_wb(audio, rng, int(rng.choice([1, 2, 2, 4, 8])), _loss(rng), rng.random() < 0.4)


def _mp3(audio: Samples, rng: Rng) -> Samples:
    return through_codec(audio, "libmp3lame", TELEPHONE_RATE, int(rng.choice([16, 24, 32])) * 1000)


# The caller's own leg, then the trunk or recorder. Each entry has its share of calls; the dearer ones are rarer.
ACCESS: dict[str, tuple[float, Codec]] = {
    "none": (0.36, lambda audio, rng: audio),
    "handset": (0.12, channels.handset),
    "amr-nb": (0.18, _amr_nb),
    "amr-wb": (0.07, _amr_wb),
    "opus": (0.13, lambda audio, rng: channels.opus(audio, int(rng.integers(10_000, 32_000)), "voip")),
    "g729": (0.05, lambda audio, rng: speech_codecs.g729(audio, rng, _loss(rng))),
    "gsm": (0.04, lambda audio, rng: channels.gsm(audio)),
    "g722": (0.05, lambda audio, rng: through_codec(audio, "g722")),
}
TRUNKS: dict[str, tuple[float, Codec]] = {
    "none": (0.33, lambda audio, rng: audio),
    "mu-law": (0.47, lambda audio, rng: channels.g711(audio)),
    "a-law": (0.12, lambda audio, rng: through_codec(audio, "pcm_alaw", TELEPHONE_RATE)),
    "g729": (0.02, lambda audio, rng: channels.g711(speech_codecs.g729(audio, rng))),
    "mp3": (0.06, _mp3),
}


class Noises:
    """Real sounds, the babble of real voices, and coloured noise."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        self._sounds = [row for row in recordings if row.domain == "sound" and not row.is_fake]
        self._talk = [row for row in recordings if row.domain == "speech" and not row.is_fake][::20]
        self._read = lru_cache(2_000)(lambda row: set_level(np.nan_to_num(read_mono(row.path, max_s=6)), -26))

    def draw(self, length: int, rng: Rng) -> Samples:
        steady, kind = set_level(channels.equalise(channels.coloured_noise(length, rng), rng), -26), rng.random()
        rows, count = (self._sounds, 1) if kind < 0.5 else (self._talk, 6)
        if kind > 0.62 or not rows:
            return steady
        parts = [self._read(rows[index]) for index in rng.integers(len(rows), size=count)]
        heard = np.sum([np.resize(np.roll(part, rng.integers(len(part))), length) for part in parts], axis=0)
        return mix(heard, steady, rng.uniform(3, 30))


class Calls:
    """DTLN and a quarter of the impulse responses are left out, for the dev sets."""

    def __init__(self, recordings: Sequence[Recording], outside: assets.Assets) -> None:
        assets.check_libraries()
        self._noises, self._rooms = Noises(recordings), Rooms(outside.files(assets.RESPONSES))
        self.suppressors: dict[str, tuple[float, suppressors.Suppressor]] = {
            "oracle": (0.44, suppressors.oracle_mask),
            "statistical": (0.13, suppressors.statistical),
            "webrtc": (0.14, suppressors.webrtc),
            "speex": (0.08, suppressors.speex),
            "afftdn": (0.05, suppressors.afftdn),
            "anlmdn": (0.02, suppressors.anlmdn),
            "separator": (0.07, neural_suppressors.separator(BUNDLED_MODEL_DIR)),
            "gtcrn": (0.04, neural_suppressors.complex_mask(outside.files(assets.GTCRN)[0], 0.5)),
            "ul-unas": (0.03, neural_suppressors.complex_mask(outside.files(assets.UL_UNAS)[0], 1)),
        }

    def __call__(self, audio: Samples, rng: Rng) -> Samples:
        audio = set_level(self._surroundings(audio, rng), rng.uniform(-32, -22))
        noisy, suppressed = rng.random() < 0.4, rng.random() < 0.5
        if noisy or suppressed:
            noise = mix(audio, self._noises.draw(len(audio), rng), rng.uniform(5 if suppressed else 10, 35)) - audio
            audio = _pick(self.suppressors, rng)(audio, noise, rng) if suppressed else audio + noise
        for share, stage in ((0.15, suppressors.gate), (0.4, channels.equalise), (0.25, channels.compress)):
            if rng.random() < share:
                audio = stage(audio, rng)
        audio = set_level(audio, rng.uniform(-36, -16))
        if rng.random() < 0.04:
            audio = set_level(audio.clip(*np.quantile(audio, [0.005, 0.995])), -20)
        audio = _pick(ACCESS, rng)(audio, rng)
        if rng.random() < 0.12:
            audio = channels.lose_packets(audio, rng, rng.uniform(0.01, 0.12))
        return _pick(TRUNKS, rng)(audio, rng)

    def _surroundings(self, audio: Samples, rng: Rng) -> Samples:
        places: dict[str, tuple[float, Callable[[Samples, Rng], Samples]]] = {
            "close": (0.66, lambda audio, rng: audio),
            "room": (0.16, self._rooms.room),
            "microphone": (0.06, self._rooms.device),
            "loudspeaker": (0.12, self._rooms.loudspeaker),
        }
        return _pick(places, rng)(audio, rng)


def _pick(table: dict[str, tuple[float, Choice]], rng: Rng) -> Choice:
    shares, choices = zip(*table.values(), strict=True)
    chosen: Choice = choices[rng.choice(len(choices), p=shares)]
    return chosen
