"""A real worker whose model is slow. It sleeps, so that its capacity is the same on any machine."""

import asyncio
import time

import typer

from earwitness.cli.options import settings_from
from earwitness.cli.worker import worker
from earwitness.stages import Stages


def main(role: str, delay_s: float, nats: str = "", config: str = "", http: str = ""):
    stages = Stages(settings_from(config))
    stage = stages.screener if role == "screen" else stages.investigator
    work = getattr(stage, role)

    def slowly(first, *others, **options):
        due = time.monotonic() + delay_s * (sum(clip.kind == "audio" for clip in first) if role == "screen" else 1)
        result = work(first, *others, **options)
        time.sleep(max(0, due - time.monotonic()))
        return result

    setattr(stage, role, slowly)
    asyncio.run(worker(role, nats, http, stages))


if __name__ == "__main__":
    typer.run(main)
