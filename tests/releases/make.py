"""Remakes the stores beside this file with each release's own code: python -m tests.releases.make [RELEASE...]

Each release gets a folder with `nats.json` (the server at the moment of an upgrade), `binaries.tar.xz` (audio, and the
site's bank), its model folder's JSON, and `answers.json` (what the release itself said of all that).
"""

import asyncio
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

from earwitness.runtime.local_nats import local_nats
from tests.allm.support import RATIONALE, endpoint
from tests.program import SERVE, Program, http, wait_for
from tests.releases import jetstream
from tests.releases.support import (
    COMMITS,
    HERE,
    MOST_DAYS,
    extract,
    sent_file_subject,
    write_recordings,
)

TRACKED_S, SCREENED_S = 8, 11


def make(release, work):
    out = HERE / release
    shutil.rmtree(out, ignore_errors=True)
    old = install(release, write_recordings(work))
    for file in (weights := work / "source/workers/weights").rglob("*.json"):
        (copy := out / "model" / file.relative_to(weights)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    answers = {"scans": old.json("scan", "real.wav", "fake.wav")}
    with local_nats() as url:
        served = old.with_settings(nats_url=url)
        finish_calls(served, release, answers)
        interrupt_a_call(served, url, work)
        streams, binaries = asyncio.run(jetstream.dump(url))
        with served.running(*SERVE) as ready:
            wait_for(lambda: statuses(ready["http"])["live-call"] == "ended")
            served.run("stream", "real.wav", "--id", "again", "--fast")
            wait_for(lambda: statuses(ready["http"]).get("again") == "ended")
        if release != "0.1.0":
            last_event = asyncio.run(jetstream.dump(url))[0]["EARWITNESS_EVENTS"]["messages"][-1]
            answers["shared_score"] = json.loads(last_event["text"])["score"]
        answers["final_alert"] = served.json("alerts", "--id", "live-call", "--no-follow")[-1]
    if release != "0.1.0":
        [sent] = streams["KV_earwitness_files"]["messages"]
        assert sent["subject"] == sent_file_subject(work / "watched/archived.wav")
        adapt_the_site(old.with_settings(bank_dir="bank", screen_model_dir=weights), weights, answers)
        binaries["bank.sqlite"] = (work / "bank/bank.sqlite").read_bytes()
        shutil.copy(work / "bank/opinions.json", out)
    for name, value in (("nats", streams), ("answers", answers)):
        (out / f"{name}.json").write_text(json.dumps(value, indent=1) + "\n")
    with tarfile.open(out / "binaries.tar.xz", "w:xz") as tar:
        for name, data in binaries.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))


def install(release, work):
    source, python = extract(release, "", work / "source"), work / "venv/bin/python"
    subprocess.run(["uv", "venv", "--python", sys.executable, work / "venv"], check=True)
    pinned = ["--constraint", source / "constraints.txt"]
    subprocess.run(["uv", "pip", "install", "--quiet", "--python", python, *pinned, source], check=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    program = Program([python, "-m", "earwitness"], work, environment | {"XDG_STATE_HOME": str(work / "state")})
    return program.with_settings(nats_alert_retention_days=MOST_DAYS)


def finish_calls(old, release, answers):
    has_console = release != "0.1.0"
    if has_console:
        old = old.with_settings(ingest_folders="[{path: watched, settle_s: 0.1}]")
    with old.running(*SERVE) as ready:
        api, names = f"{ready['http']}/api", ["real-call", "fake-call", *["archived"] * has_console]
        old.run("stream", "real.wav", "--id", "real-call", "--fast")
        old.run("stream", "fake.wav", "--id", "fake-call", "--fast", "--meta", "caller=+15550100")
        wait_for(lambda: statuses(ready["http"]) == dict.fromkeys(names, "ended"))
        if has_console:
            [incident] = wait_for(lambda: http(f"{api}/incidents?state=confirmed"))
            review = {"decision": "fraud", "reviewer": "Ada", "note": "Asked for a new card."}
            http(f"{api}/incidents/{incident['incident_id']}/review", "PUT", review)
            http(f"{api}/mutes", "POST", {"metadata": {"caller": "+1555*"}, "note": "Our own dialler."})
            http(f"{ready['http']}/ingest/streams/paused-call/pause", "POST")
            [answers["shared_adaptation"]] = old.json("adapt", "labelled", "--nats", ready["nats"])
            assert answers["shared_adaptation"]["applied"]
            answers |= {name: http(f"{api}/{name}") for name in ("mutes", "exemplars")}
        answers |= {name: http(f"{api}/{name}") for name in ("streams", "incidents")}


def interrupt_a_call(old, url, work):
    """Leaves an open incident whose escalation has no answer, scores that no tracker took, and clips that wait."""
    wav = io.BytesIO((work / "call.wav").read_bytes())

    def stored(name):
        return asyncio.run(jetstream.dump(url))[0][name]["messages"]

    def speak(duration_s):
        source.stdin.write(wav.read(round(32_000 * duration_s)))
        source.stdin.flush()

    def is_tracked():
        states = [json.loads(one["text"])["state"] for one in stored("KV_earwitness_legs") if one["text"]]
        return any(one["next_sample"] == TRACKED_S * 16_000 and one["incidents"] and one["pending"] for one in states)

    with old.start("stream", "-", "--id", "live-call", stdin=subprocess.PIPE) as source:
        with old.running("worker", "screen"):
            with old.running("worker", "track"):
                speak(TRACKED_S + 0.6)
                wait_for(is_tracked)
            speak(SCREENED_S - TRACKED_S)
            wait_for(lambda: len(stored("EARWITNESS_TRACKING")) == SCREENED_S - TRACKED_S)
        source.stdin.write(wav.read())
    assert source.returncode == 0


def adapt_the_site(old, weights, answers):
    (weights / "bank.sqlite").write_bytes(b"")  # explaining would copy every bundled exemplar to the site's bank
    [answers["adaptation"]] = old.json("adapt", "labelled")
    assert answers["adaptation"]["applied"]
    with endpoint(lambda _: json.dumps(RATIONALE | {"label": "fake"})) as server:
        [answers["explained"]] = old.with_settings(
            allm_url=server.allm["url"], allm_model="mock", allm_comparison="simple"
        ).json("allm", "explain")
    answers["adapted_scans"] = old.json("scan", "real.wav", "fake.wav")


def statuses(address):
    return {stream["stream_id"]: stream["status"] for stream in http(f"{address}/api/streams")}


if __name__ == "__main__":
    for name in sys.argv[1:] or COMMITS:
        with TemporaryDirectory() as folder:
            make(name, Path(folder))
