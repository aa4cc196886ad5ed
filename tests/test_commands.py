import json
import os
import re
import subprocess
import sys
import time
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from tests.scripted.audio import END_S, ONSET_S
from tests.support import COMMAND, cli


def test_doctor_names_a_missing_model(tmp_path):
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


def test_serve_reports_streams_and_incidents_and_drains_on_sigterm(spoofed_file, tmp_path):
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
    assert (stream["analysed_s"], incident["start_s"], incident["end_s"]) == (END_S, ONSET_S, END_S)
