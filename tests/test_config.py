import pytest

from earwitness_core.config import load_settings
from earwitness_core.errors import SettingsError
from earwitness_core.settings import Settings


def test_the_profiles_load_and_cpu_is_the_default(monkeypatch):
    monkeypatch.delenv("EARWITNESS_SCREEN_MODEL_DIR")
    assert load_settings("cpu") == Settings()
    assert load_settings("accurate").investigate.expert.positive == "real"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "log:\n  level: info\ntrack:\n  false_alarm_budgt: 0.1\n",
            "line 4.*unknown key; did you mean track.false_alarm_budget",
        ),
        ("trak:\n", "line 1.*unknown key"),
        ("screen:\n  threads: 0\n", "line 2: screen.threads"),
        ("screen:\n  threads: 1\n  threads: 2\n", "line 3: threads is set twice"),
        ("screen:\n\tthreads: 1\n", "line 2"),
        ("- a\n", "line 1"),
        ("a: &a\n  b: *a\n", "nested deeper"),
    ],
)
def test_a_fault_names_its_line(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(SettingsError, match=message):
        load_settings(tmp_path / "a.yaml")


def test_a_file_as_windows_saves_it_and_variables_on_top(tmp_path, monkeypatch):
    (tmp_path / "a.yaml").write_text(
        "Track:\r\n  false_alarm_budget: 1e-3\r\nlog:\r\nscreen:\r\n  threads: 2\r\n", "utf-16"
    )
    monkeypatch.setenv("EARWITNESS_SCREEN_THREADS", "3")
    monkeypatch.setenv("EARWITNESS_LOG_LEVEL", "DEBUG")
    settings = load_settings(tmp_path / "a.yaml")
    assert settings.log.level == "debug"
    assert (settings.track.false_alarm_budget, settings.screen.threads) == (0.001, 3)
    monkeypatch.setenv("EARWITNESS_SCREEN_THREADS", "many")
    with pytest.raises(SettingsError, match="EARWITNESS_SCREEN_THREADS"):
        load_settings()


def test_a_file_extends_a_profile_and_lists_may_be_written_with_commas(tmp_path, monkeypatch):
    (tmp_path / "a.yaml").write_text("extends: Accurate\ntrack:\n  dead_air_s: 5\ningest:\n  allow: 10.0.0.0/8, ::1\n")
    monkeypatch.setenv("EARWITNESS_INGEST_FEEDS", "[{id: radio, url: 'file:///a', metadata: {Number: +4420}}]")
    settings = load_settings(tmp_path / "a.yaml")
    assert settings.track == load_settings("accurate").track.model_copy(update={"dead_air_s": 5})
    assert list(map(str, settings.ingest.allow)) == ["10.0.0.0/8", "::1/128"]
    assert settings.ingest.feeds[0].metadata == {"Number": "+4420"}


def test_a_complaint_never_quotes_a_secret(monkeypatch):
    monkeypatch.setenv("EARWITNESS_NATS_PASSWORD", "hunter2")
    with pytest.raises(SettingsError, match="user and password go together") as raised:
        load_settings()
    assert "hunter2" not in str(raised.value) and raised.value.__suppress_context__
