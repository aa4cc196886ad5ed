"""The wheel, installed with no constraints and no extras, does the main job away from the checkout."""

import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from earwitness.stages import SYNTHETIC_SAMPLE
from tests.program import SERVE, Program, http, wait_for

pytestmark = pytest.mark.bundled

PROJECT = Path(__file__).parents[1] / "pyproject.toml"


def uv(*arguments):
    return subprocess.check_output([sys.executable, "-m", "uv", "--quiet", "--no-config", *arguments], text=True)


def lower_bounds():
    """Named exactly, since a resolver asked for the lowest steps over a bound that cannot be installed."""
    for requirement in map(Requirement, tomllib.loads(PROJECT.read_text())["project"]["dependencies"]):
        [lowest] = [bound.version for bound in requirement.specifier if bound.operator == ">="]
        yield f"{requirement.name}=={lowest}"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    uv("build", "--wheel", "--out-dir", folder := tmp_path_factory.mktemp("wheel"), PROJECT.parent)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_the_profiles_the_console_and_small_weights(wheel):
    with zipfile.ZipFile(wheel) as archive:
        sizes = {item.filename: item.file_size for item in archive.infolist()}
    assert sum(size for name, size in sizes.items() if "weights/" in name) < 40e6
    assert {"earwitness/console/static/wall.js", "earwitness/console/templates/wall.html"} <= sizes.keys()
    assert {f"configs/{profile.name}" for profile in PROJECT.with_name("configs").glob("*.yaml")} <= sizes.keys()


@pytest.mark.parametrize("versions", ["newest", "lowest"])
def test_a_plain_install_scans_and_carries_a_live_call_to_an_alert(wheel, versions, nats_url, tmp_path):
    uv("venv", "--python", sys.executable, venv := tmp_path / "venv")
    uv("pip", "install", "--python", venv, wheel, *(lower_bounds() if versions == "lowest" else []))
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    installed = Program([venv / "bin/earwitness"], tmp_path, environment)

    [result] = installed.json("scan", SYNTHETIC_SAMPLE, "--config", "cpu", "--report", "report.html")
    assert (result["verdict"], "<audio" in (tmp_path / "report.html").read_text()) == ("fake", True)

    doctor = installed.run("doctor")
    assert (doctor.returncode, "train not installed" in doctor.stdout) == (0, True), doctor.stdout

    installed = installed.with_settings(nats_url=nats_url, config="call-center")
    with installed.running(*SERVE) as ready, SYNTHETIC_SAMPLE.open("rb") as call:
        assert installed.start("stream", "-", "--id", "call-1", stdin=call).wait() == 0
        wait_for(lambda: http(f"{ready['http']}/api/incidents?state=confirmed"))
    alerts = installed.json("alerts", "--id", "call-1", "--no-follow")
    assert (alerts[0]["state"], alerts[-1]["state"]) == ("suspected", "confirmed")
