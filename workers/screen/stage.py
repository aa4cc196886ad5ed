"""The screen stage: scores any batch of clips, from any streams, and keeps no state."""

from collections.abc import Sequence

from earwitness_core.audio import CLIP_SAMPLES, from_pcm16
from earwitness_core.messages import Clip, Reading, Score
from earwitness_core.vocabulary import CONTENTS
from workers.screen.scorer import Scored, Scorer


class Screener:
    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer

    def screen(self, clips: Sequence[Clip], refs: Sequence[int]) -> list[Score]:
        """`refs` says where each clip is stored."""
        audio = from_pcm16(b"".join(clip.pcm for clip in clips if clip.kind == "audio")).reshape(-1, CLIP_SAMPLES)
        results = iter(self._scorer.score(audio))
        scores = []
        for clip, ref in zip(clips, refs, strict=True):
            scored = next(results) if clip.kind == "audio" else None
            scores.append(
                Score(
                    leg=clip.leg,
                    start_sample=clip.start_sample,
                    end_sample=clip.end_sample,
                    kind=clip.kind if clip.kind != "audio" else "judged" if scored else "no_signal",
                    note=clip.note,
                    reading=_reading(scored) if scored else None,
                    clip_ref=ref,
                )
            )
        return scores


def _reading(scored: Scored) -> Reading:
    heard = zip(CONTENTS, scored.present, strict=True)
    return Reading(
        content=scored.foreground,
        present=[content for content, present in heard if present or content == scored.foreground],
        llr=round(float(scored.llr[CONTENTS.index(scored.foreground)]), 4),
        out_of_distribution=scored.out_of_distribution,
    )
