"""Paths that begin with ~, and errors that must not give a secret away."""

import os
import string
import traceback

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness_core.config import load_settings
from earwitness_core.errors import SettingsError
from earwitness_core.places import state_folder
from tests.support import cli

SECRET = "hunter2hunter2hunter2"
PATHS = """
nats: {store_dir: ~/a, credentials_file: ~/a, tls_ca: ~/a, tls_cert: ~/a, tls_key: ~/a}
screen: {model_dir: ~/a}
bank: {dir: ~/a}
allm: {model: ~/a, adapter: ~/a, tooldf_checkout: ~/a, tool_template: ~/a}
ingest: {folders: [{path: ~/a}]}
investigate: {demucs_dir: ~/a, expert: {model: ~/a, input_samples: 16000, positive: real}}
"""
PLACES = [
    "console:\n  token: {}\n",
    "console:\n  operators:\n    ada: {}\n",
    "console: {{token: {}}}\n",
    "ingest:\n  feeds:\n  - id: a\n    url: {}\n",
]


def complaint(tmp_path, text):
    """All that a traceback would show, or None if the file loads."""
    (tmp_path / "a.yaml").write_text(text)
    try:
        load_settings(tmp_path / "a.yaml")
    except SettingsError as error:
        return "".join(traceback.format_exception(error, limit=0))
    return None


def test_a_tilde_is_the_home_folder_in_every_path(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a.yaml").write_text(PATHS)
    monkeypatch.setenv("EARWITNESS_CONFIG", "~/a.yaml")
    monkeypatch.setenv("EARWITNESS_SCREEN_MODEL_DIR", "~/a")
    monkeypatch.setenv("XDG_STATE_HOME", "~/state")
    written = load_settings().model_dump_json()
    assert "~" not in written and written.count(f'"{tmp_path}/a"') == PATHS.count("~")
    assert state_folder() == tmp_path / "state/earwitness"
    assert complaint(tmp_path, "bank: {dir: a/~b}") is None
    assert "line 1: bank.dir: no user" in complaint(tmp_path, "bank: {dir: ~models/a}")


def test_a_models_name_stays_as_it_is(monkeypatch):
    monkeypatch.setenv("EARWITNESS_ALLM_MODEL", "~vendor/latest")
    assert load_settings().allm.model == "~vendor/latest"


@pytest.mark.parametrize("place", PLACES)
def test_a_secret_that_begins_with_any_sign_is_read_whole_or_refused_unquoted(tmp_path, place):
    for sign in string.punctuation:
        if (said := complaint(tmp_path, place.format(sign + SECRET))) is None:
            assert sign + SECRET in repr(_revealed(load_settings(tmp_path / "a.yaml").model_dump())).replace(
                "\\\\", "\\"
            )
        else:
            assert "hunter" not in said and "a.yaml, line " in said, sign


def _revealed(value):
    if isinstance(value, dict | list):
        return [_revealed(one) for one in (value.values() if isinstance(value, dict) else value)]
    return value.get_secret_value() if hasattr(value, "get_secret_value") else None


@given(st.sampled_from(PLACES), st.text("*!&#@%`'\"{}[],:|>-?\\<=", max_size=3), st.text("*!,:}]'\"\\", max_size=2))
def test_no_error_quotes_part_of_a_secret(tmp_path_factory, place, opening, middle):
    said = complaint(tmp_path_factory.getbasetemp(), place.format(f"{opening}{SECRET}{middle}{SECRET}"))
    assert "hunter" not in (said or "")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"console: {{operators: {{ada:{SECRET}}}}}", "a space after the colon"),
        (f"console:\n  token: '{SECRET}\nlog:\n  level: info\n", "line 2: it is not valid YAML"),
        (f"nats:\n  token: !!bool {SECRET}", "not valid YAML"),
        (f"ingest:\n  allow: {SECRET}", "line 2: ingest.allow.0: expected an address"),
        (f"ingest:\n  feeds: [{{id: {SECRET}, url: a}}, {{id: {SECRET}, url: b}}]", "feeds 1 and 2"),
        ("log:\n\tlevel: info", "line 2: .* each tab"),
        ("extends:\N{NO-BREAK SPACE}cpu\nlog:\n  level: info", "each no-break space"),
    ],
)
def test_a_fault_is_explained_without_its_value(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(SettingsError, match=message) as raised:
        load_settings(tmp_path / "a.yaml")
    assert SECRET not in str(raised.value)


def test_a_command_does_not_print_a_secret_from_a_variable():
    done = cli("doctor", env=os.environ | {"EARWITNESS_CONSOLE_OPERATORS": f"{{ada: *{SECRET}}}"})
    assert done.returncode == 2 and "EARWITNESS_CONSOLE_OPERATORS" in done.stderr
    assert SECRET not in done.stdout + done.stderr
