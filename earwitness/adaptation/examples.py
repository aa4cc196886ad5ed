"""Cuts a site's recordings into exemplars."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from earwitness import terminal
from earwitness.isolation import isolated
from earwitness.parallel import ordered_map, usable_cores
from earwitness.training.corpus.manifest import Recording
from earwitness_core.audio import SAMPLE_RATE, Samples, from_pcm16, to_pcm16
from earwitness_core.errors import InputError
from earwitness_core.messages import digest
from earwitness_core.results import ScanFailure
from streamer.clipping.keypad import without_keys
from streamer.media.decode import Decoder
from workers.bank.entries import Entry
from workers.bank.exemplars import ExemplarBank, PieceScores

PIECE_S, PIECES_PER_CHANNEL, READ_S = 4, 8, 300
_PIECE = PIECE_S * SAMPLE_RATE


class Example(NamedTuple):
    entry: Entry
    scores: PieceScores


def read_examples(
    bank: ExemplarBank, recordings: Sequence[Recording], blank_keypad_tones: bool = False
) -> list[list[Example] | ScanFailure]:
    """One item for each recording."""

    def attempt(recording: Recording) -> list[Example] | ScanFailure:
        return isolated(recording.path, lambda: _examples(bank, recording, blank_keypad_tones))

    with terminal.progress_bars() as progress:
        results = ordered_map(attempt, recordings, usable_cores())
        return list(progress.track(results, len(recordings), description="listening"))


def _examples(bank: ExemplarBank, recording: Recording, blank_keypad_tones: bool) -> list[Example]:
    channels = _channels(recording, blank_keypad_tones)
    group = digest(recording.source, recording.speaker) if recording.speaker else _audio_digest(to_pcm16(channels[0]))
    found = [
        example for audio in channels for example in islice(_usable(bank, recording, audio, group), PIECES_PER_CHANNEL)
    ]
    if not found:
        raise InputError(f"it holds no whole second of {recording.domain}")
    return found


def _channels(recording: Recording, blank_keypad_tones: bool) -> list[Samples]:
    """Each leg of a call is its own voice."""
    blocks, total = [], 0
    for block in Decoder(recording.path):
        blocks.append(block)
        if (total := total + len(block)) >= READ_S * SAMPLE_RATE:
            break
    if not blocks:
        raise InputError("it holds no audio")
    audio = np.nan_to_num(np.concatenate(blocks))
    distinct = {channel.tobytes(): channel for channel in (without_keys(audio) if blank_keypad_tones else audio).T}
    return list(distinct.values())


def _usable(bank: ExemplarBank, recording: Recording, audio: Samples, group: str) -> Iterator[Example]:
    """From anywhere in the recording. In a long one, hold music and line noise are not the voice that was labelled."""
    count = max(1, round(len(audio) / _PIECE))
    for place in np.random.default_rng(0).permutation(count):
        pcm = to_pcm16(audio[place * _PIECE : (place + 1) * _PIECE])
        scores = bank.score(from_pcm16(pcm), recording.domain) if len(pcm) >= 2 * SAMPLE_RATE else None
        if scores and (count == 1 or scores.foreground_s >= 2):
            entry = Entry(
                exemplar_id=_audio_digest(pcm),
                label="fake" if recording.is_fake else "real",
                content=recording.domain,
                generator=recording.generator,
                source=recording.source,
                group=group,
                audio_digest=_audio_digest(pcm),
                playable=True,
                encoding=bank.encoding(scores),
                pcm=pcm,
            )
            yield Example(entry, scores)


def _audio_digest(pcm: bytes) -> str:
    return hashlib.sha256(pcm).hexdigest()[:24]
