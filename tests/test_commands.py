import json
import os
import re
import subprocess
import sys
import time
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from tests.support import COMMAND, ONSET_S, cli


def test_the_demo_alerts_on_the_spoofed_call_alone():
    output = cli("demo", "--fast").stdout
    assert re.search(r"The console is at http://127.0.0.1:\d+\n", output)
    assert "real-call: no alert" in output
    assert float(re.search(r"spoofed-call: confirmed from ([\d.]+) s to [\d.]+ s\n", output)[1]) == pytest.approx(
        ONSET_S, abs=1.5
    )


def test_doctor_passes_and_names_a_missing_model(tmp_path):
    assert cli("doctor").returncode == 0
    broken = cli("doctor", env=os.environ | {"EARWITNESS_SCREEN_MODEL_DIR": str(tmp_path)})
    assert broken.returncode == 1
    assert "detector.json cannot be loaded" in broken.stdout


def test_watch_ends_quietly_when_its_reader_goes_away(spoofed_file):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with (
        spoofed_file.open("rb") as audio,
        subprocess.Popen([*COMMAND, "watch", "-", "--json"], stdin=audio, **pipes) as watch,
    ):
        watch.stdout.close()
        assert watch.stderr.read().strip() == b""
    assert watch.returncode >= 0


def test_help_imports_nothing_heavy():
    imports = cli("--help", command=[sys.executable, "-X", "importtime", "-m", "earwitness"]).stderr
    assert "typer" in imports
    assert not re.search(r"\b(numpy|onnxruntime|av|pydantic)\b", imports)


def test_serve_reports_streams_and_incidents_and_drains_on_sigterm(spoofed, spoofed_file, tmp_path):
    environment = os.environ | {"EARWITNESS_NATS_STORE_DIR": str(tmp_path), "EARWITNESS_LOG_FORMAT": "json"}
    with subprocess.Popen(
        [*COMMAND, "serve", "--http", "127.0.0.1:0"], env=environment, stderr=subprocess.PIPE
    ) as serve:
        try:
            ready = next(line for line in map(json.loads, serve.stderr) if line["event"] == "ready")
            assert "another nats-server" in cli("serve", env=environment).stderr
            cli("stream", spoofed_file, "--id", "call-1", "--fast", "--nats", ready["nats"])
            while [stream["status"] for stream in json.load(urlopen(ready["http"] + "/api/streams"))] != ["ended"]:
                time.sleep(0.2)
            [stream], [incident] = (
                json.load(urlopen(f"{ready['http']}/api/{name}")) for name in ("streams", "incidents")
            )
            with pytest.raises(HTTPError, match="403"):
                urlopen(Request(ready["http"] + "/api/incidents", headers={"Host": "other.example"}))
        finally:
            serve.terminate()
    assert (serve.returncode, stream["stream_id"], incident["state"]) == (0, "call-1", "confirmed")
    assert stream["analysed_s"] == pytest.approx(len(spoofed) / 16_000, abs=0.01)
