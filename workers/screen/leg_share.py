"""Which of one leg's audio is analysed under overload."""

import zlib
from collections import deque

from earwitness_core.audio import SAMPLE_RATE
from earwitness_core.messages import Clip, Reading
from workers.models.manifest import Manifest

FAVOUR = 5
"""A suspicious leg gets this many times the others' share. With no limit, a few could keep all others unheard."""

_GOLDEN_RATIO = 0.6180339887
_RECENT_SCORES = 8
_STEEP_FALL = 0.5
"""A block is finished as it began, unless the share falls this far meanwhile: the queue would grow too long."""


class LegShare:
    """Audio is kept or skipped in blocks that are long enough to raise an alert."""

    def __init__(self, stream_id: str, manifest: Manifest) -> None:
        self._manifest, self._block_samples = manifest, round(manifest.tracking.shortest_stretch_s * SAMPLE_RATE)
        self._offset = zlib.crc32(stream_id.encode()) / 2**32
        self._block, self._is_kept = -1, True
        self._owed_blocks = self._owed_before = 0.0
        self._followed_from = self._followed_until = 0
        self._recent: deque[tuple[float, float]] = deque(maxlen=_RECENT_SCORES)
        self.seen_at_s, self.share_in_force = 0.0, 1.0
        """When its last clip came, and the workers' share when its current block was chosen."""

    def note(self, reading: Reading, duration_s: float) -> None:
        if self._manifest.experts[reading.content].keeps_budget:
            self._recent.append((reading.llr, duration_s))

    def keeps(self, clip: Clip, share: float) -> bool:
        if clip.start_sample != self._followed_until:
            self._followed_from, self._owed_blocks = clip.start_sample, 0.0
        self._followed_until = clip.end_sample
        own = min(1.0, share * FAVOUR) if share < 1 and self._is_suspicious else share
        if (block := clip.start_sample // self._block_samples) != self._block:
            self._block, self._owed_before = block, self._owed_blocks
            self._is_kept, self.share_in_force = self._is_due(own), share
        elif share == 1 or share < _STEEP_FALL * self.share_in_force:
            self._is_kept, self.share_in_force = own == 1 or (self._is_kept and self._is_due(own)), share
        self._owed_blocks += (own - self._is_kept) * clip.samples / self._block_samples
        return self._is_kept

    def _is_due(self, share: float) -> bool:
        """A worker that gets all of a leg keeps count, and is even to within a block however the share moves.

        Workers that divide a leg must choose the same blocks, so they follow a low-discrepancy sequence.
        """
        if self._followed_from <= max(0, self._block - 2) * self._block_samples:
            return share == 1 or self._owed_before + share > self._offset
        return (self._offset + self._block * _GOLDEN_RATIO) % 1 < share

    @property
    def _is_suspicious(self) -> bool:
        if not (heard_s := sum(duration_s for _, duration_s in self._recent)):
            return False
        mean_llr = sum(llr * duration_s for llr, duration_s in self._recent) / heard_s
        return self._manifest.log_odds(mean_llr, heard_s) >= self._manifest.marks.doubtful
