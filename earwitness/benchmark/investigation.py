"""Times investigations of 10 s of composite audio on one thread: python -m earwitness.benchmark.investigation LIST"""

import sys
import time
from pathlib import Path

import numpy as np

from earwitness.evaluation.composites import MIXED
from earwitness.stages import Stages
from earwitness.training.corpus.composer import Composer
from earwitness.training.corpus.selection import Selection
from earwitness_core.audio import SAMPLE_RATE
from earwitness_core.messages import Escalation
from earwitness_core.settings import Settings
from streamer.clipping.windowing import Windower, new_connection

_SAMPLES, _RUNS = 10 * SAMPLE_RATE, 60


def main(labelled: Path) -> None:
    stages, composer = Stages(Settings()), Composer(Selection(labelled, None, "test", None).read()[1])
    investigator, separator = stages.investigator, stages.toolkit.scene_model
    whole_s, separating_s = [], []
    for number in range(_RUNS):
        audio = np.resize(composer.compose(MIXED[number % len(MIXED)], number).audio, _SAMPLES)
        clips = list(Windower(new_connection(f"timed-{number}"), "mix").push(audio[:, None]))
        escalation = Escalation(
            escalation_id="timed",
            leg=clips[0].leg,
            reason="suspicious",
            content="speech",
            start_sample=0,
            end_sample=clips[-1].end_sample,
            clip_refs=[clip.start_sample for clip in clips],
        )
        began = time.process_time()
        investigator.investigate(escalation, clips)
        investigated = time.process_time()
        separator.separate(audio, separator.listen(audio))
        whole_s.append(investigated - began)
        separating_s.append(time.process_time() - investigated)
    median_s, slow_s = np.percentile(whole_s, [50, 95])
    print(f"investigating 10 s: median {median_s:.2f} s of CPU, 95th percentile {slow_s:.2f} s")
    print(f"separating: {10 / np.median(separating_s):.0f} times real time")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
