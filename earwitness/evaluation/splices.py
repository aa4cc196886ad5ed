"""Scans real speech with a few words spliced in, as short files and as long streams."""

from collections.abc import Iterator, Sequence
from itertools import count, islice

import numpy as np
from pydantic import BaseModel

from earwitness.evaluation.feed import Caught
from earwitness.monitor import Monitor
from earwitness.parallel import ordered_map, usable_cores
from earwitness.training.corpus.composer import Composer, Composite
from earwitness_core.audio import SAMPLE_RATE, seconds
from earwitness_core.errors import InputError

_WORDS_S = (2.0, 4.0)
_STREAM_S, _PER_STREAM = 300, 10
_ATTEMPTS = 20


class SpliceFigures(BaseModel):
    synthetic: Caught
    real: Caught
    """Real words, joined in the same way."""


class SpliceScanReport(BaseModel):
    short_files: SpliceFigures
    streams: SpliceFigures
    streams_s: float
    other_incidents: int
    """Confirmed in the streams, and touching no splice."""


def measure_splices(monitor: Monitor, composer: Composer, each: int) -> SpliceScanReport:
    """`each` of either label. The streams hold the same splices, ten in five minutes."""
    splices = [one for pair in zip(*(_splices(composer, fake, each) for fake in (0, 1)), strict=True) for one in pair]

    def scan(number: int, members: Sequence[Composite], apart_s: float) -> tuple[list[bool], int, float]:
        rng, pieces, spans = np.random.default_rng(number), list[np.ndarray](), []
        for one in members:
            pieces += composer.more_of(one.parts[0].source, apart_s - seconds(len(one.audio)), rng)
            start_s, words = seconds(sum(map(len, pieces))), one.parts[1].component
            spans.append((start_s + words.start_s, start_s + words.end_s))
            pieces.append(one.audio)
        result = monitor.scan(np.concatenate(pieces), SAMPLE_RATE)
        found = [finding for finding in result.findings if finding.verdict == "fake"]
        touches = np.array([[one.start_s < end and start < one.end_s for one in found] for start, end in spans], bool)
        return [bool(row.any()) for row in touches], int((~touches.any(axis=0)).sum()), result.duration_s

    def scan_in(size: int, apart_s: float) -> tuple[SpliceFigures, int, float]:
        starts = range(0, len(splices), size)
        scanned = ordered_map(lambda at: scan(at, splices[at : at + size], apart_s), starts, usable_cores())
        hits, others, durations_s = zip(*scanned, strict=True)
        confirmed = [hit for group in hits for hit in group]
        figures = SpliceFigures(real=Caught.of(confirmed[::2]), synthetic=Caught.of(confirmed[1::2]))
        return figures, sum(others), sum(durations_s)

    streams, others, streams_s = scan_in(_PER_STREAM, _STREAM_S / _PER_STREAM)
    return SpliceScanReport(short_files=scan_in(1, 0)[0], streams=streams, streams_s=streams_s, other_incidents=others)


def _splices(composer: Composer, fake: int, wanted: int) -> list[Composite]:
    drawn: Iterator[Composite] = (composer.splice(number, _WORDS_S) for number in count(fake, 2))
    long_enough = (one for one in islice(drawn, _ATTEMPTS * wanted) if one.parts[1].component.duration_s >= _WORDS_S[0])
    if len(found := list(islice(long_enough, wanted))) < wanted:
        raise InputError(f"too few of the list's recordings hold {_WORDS_S[0]:g} s of speech")
    return found
