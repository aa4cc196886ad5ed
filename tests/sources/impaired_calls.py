"""Real calls through a bad network: `python -m tests.sources.impaired_calls FOLDER [SEEDS]`.

Each file is sent as PCMU over RTP, clean and then with 5% loss and 60 ms of jitter, on a simulated clock.
"""

import sys
from collections import Counter
from pathlib import Path

from earwitness import Monitor
from earwitness.benchmark.call_senders import encode, rtp_packets
from earwitness.session import Session
from streamer.media.decode import read_mono
from streamer.media.files import audio_files
from tests.sources.line import Line, impaired


def incidents(stages, clips):
    """The last alert of each."""
    alerts = []
    session = Session(stages, alerts.append)
    clips = list(session.context.add(clips))
    for start in range(0, len(clips), 16):
        for clip, score in session.screen(clips[start : start + 16]):
            session.track(clip, score)
    return list({alert.incident_id: alert for alert in alerts}.values())


def main(folder, seeds=3):
    stages, files = Monitor().stages, audio_files(Path(folder))
    legs = [rtp_packets(encode(read_mono(file), "pcmu"), "pcmu") for file in files]
    for seed in (None, *range(int(seeds))):
        totals = Counter()
        for number, (file, packets) in enumerate(zip(files, legs, strict=True)):
            network = (0, 0, 0) if seed is None else (0.05, 0.06, 1000 * seed + number)
            clips = Line().play(impaired(packets, *network))
            for clip in clips:
                totals[f"{clip.kind} s"] += clip.samples // 16_000
            for alert in incidents(stages, clips):
                totals[alert.state] += 1
                print(f"  {file.name}: {alert.state}, {alert.start_s} to {alert.end_s} s, score {alert.score:.3f}")
        print(
            "clean" if seed is None else f"seed {seed}", f"confirmed: {totals['confirmed']}", dict(totals), flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
