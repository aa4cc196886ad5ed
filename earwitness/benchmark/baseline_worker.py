"""A screen worker that costs what the papers' expert would: one 4 s window of XLS-R for every 4 s of audio."""

import asyncio
from collections.abc import Sequence

import numpy as np
import typer

from earwitness.benchmark import baseline
from earwitness.cli.options import Config, Nats, settings_from
from earwitness.cli.worker import worker
from earwitness.stages import Stages
from earwitness_core.audio import from_pcm16
from earwitness_core.messages import Clip, Score
from workers.screen.scorer import Scorer
from workers.screen.stage import Screener


class _BaselineScreener(Screener):
    """Its weights are random, so the bundled experts still give the scores that the later stages work on."""

    def __init__(self, scorer: Scorer, precision: baseline.Precision, threads: int) -> None:
        super().__init__(scorer)
        self._expert = baseline.open_baseline(precision, threads)
        self._run(bytes(2))

    def screen(self, clips: Sequence[Clip], refs: Sequence[int]) -> list[Score]:
        for clip, ref in zip(clips, refs, strict=True):
            if clip.kind == "audio" and ref % max(1, baseline.WINDOW_SAMPLES // clip.samples) == 0:
                self._run(clip.pcm)
        return super().screen(clips, refs)

    def _run(self, pcm: bytes) -> None:
        self._expert.run(None, {"clips": np.resize(from_pcm16(pcm), (1, baseline.WINDOW_SAMPLES))})


def main(precision: baseline.Precision, nats: Nats = None, config: Config = None) -> None:
    stages = Stages(settings_from(config))
    stages.screener = _BaselineScreener(stages.scorer, precision, stages.settings.screen.threads)
    asyncio.run(worker("screen", nats, None, stages))


if __name__ == "__main__":
    typer.run(main)
