"""An unexpected error exits with 2, never 1, and fails only its own input."""

import os
import subprocess
import sys

import pytest

from earwitness_core.errors import describe_failure
from tests.support import COMMAND, cli, json_lines, write_audio, write_list

# The real program, with a bug that strikes every source named "cursed".
BUGGY = [
    sys.executable,
    "-c",
    """
from streamer.media.decode import Decoder
def init(self, source, *rest, sound=Decoder.__init__, **named):
    sound(self, source, *rest, **named) if "cursed" not in str(source) else {}["no such key"]
Decoder.__init__ = init
from earwitness.cli.app import main
main()
""",
]


@pytest.fixture(scope="module")
def labelled(real_voice, fake_voice, tmp_path_factory):
    manifest = write_list(tmp_path_factory.mktemp("list"), real_voice[:192_000], fake_voice[:192_000])
    write_audio(manifest.with_name("cursed.wav"), real_voice[:32_000])
    header, *rows = manifest.read_text().splitlines()
    manifest.write_text("\n".join([header, "cursed.wav,real,test,speech,source0,tts0", *rows]))
    return manifest


def test_a_bug_fails_one_file_of_a_folder(tmp_path):
    for name in ("a", "cursed", "z"):
        write_audio(tmp_path / f"{name}.wav", [0.0] * 32_000)
    done = cli("scan", tmp_path, "--json", command=BUGGY, has_bug=True)
    before, failure, after = json_lines(done.stdout)
    assert (done.returncode, before["verdict"], after["verdict"]) == (2, "no_signal", "no_signal")
    assert failure == {
        "source": str(tmp_path / "cursed.wav"),
        "error": "an internal error, KeyError at <string>:4: 'no such key'",
    }


def test_a_bug_fails_one_recording_of_an_evaluation(labelled):
    done = cli("evaluate", labelled, "--domain", "speech", "--json", command=BUGGY, has_bug=True)
    [report] = json_lines(done.stdout)
    assert (done.returncode, len(report["failures"]), report["domains"]["speech"]["real"]["count"]) == (2, 1, 6)


def test_a_bug_fails_one_recording_of_an_adaptation(labelled, tmp_path):
    environment = os.environ | {"EARWITNESS_BANK_DIR": str(tmp_path)}
    done = cli("adapt", labelled, "--domain", "speech", "--json", command=BUGGY, has_bug=True, env=environment)
    [outcome] = json_lines(done.stdout)
    [proposal] = outcome["applied"] + outcome["rejected"]
    assert (done.returncode, len(outcome["failures"]), proposal["real"], proposal["fake"]) == (2, 1, 6, 6)


def test_a_bug_that_ends_a_command_shows_its_stack(nats_url):
    done = cli("stream", "cursed.wav", "--id", "a", "--nats", nats_url, command=BUGGY, has_bug=True)
    assert done.returncode == 2
    assert "in open_source" in done.stderr
    assert done.stderr.endswith("error: an internal error, KeyError at <string>:4: 'no such key'\n")


@pytest.mark.parametrize(
    ("library", "command"), [("typer", "scan"), ("rich", "scan"), ("av", "scan"), ("numpy", "watch"), ("av", "doctor")]
)
def test_a_broken_library_is_not_a_fake(tmp_path, library, command):
    (tmp_path / f"{library}.py").write_text("raise ImportError('it is damaged')")
    done = cli(command, *["a.wav"] * (command != "doctor"), cwd=tmp_path, has_bug=True)
    assert done.returncode == 2
    assert f"ImportError at {library}.py:1: it is damaged" in done.stdout + done.stderr


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_a_reader_that_has_gone_is_not_a_fake(tmp_path, form):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as output:
        silence = write_audio(tmp_path / "a.wav", [0.0] * 32_000)
        done = subprocess.run([*COMMAND, "scan", silence, *form], stdout=output, stderr=subprocess.PIPE, check=False)
    assert (done.returncode, done.stderr) == (2, b"")


def test_a_librarys_words_lose_their_urls_and_a_group_shows_its_cause():
    error = ExceptionGroup("tasks", [ValueError("cannot open 'rtmp://me:hunter2@host/live/hunter2' now\nmore")])
    assert describe_failure(error) == "an internal error, ValueError: cannot open '(a URL) now"
