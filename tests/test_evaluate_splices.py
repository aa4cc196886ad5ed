from tests.scripted.audio import scripted
from tests.support import cli, json_lines, write_audio


def test_splices_are_counted_in_short_files_and_in_streams(tmp_path):
    for label, duration_s in (("real", 5), ("fake", 5), ("brief", 1.5)):
        write_audio(tmp_path / f"{label}.wav", scripted("speech", duration_s, label != "real"))

    def splices(fake):
        (tmp_path / "list.csv").write_text(f"path,label\nreal.wav,real\n{fake}.wav,fake\n")
        return cli("evaluate", tmp_path / "list.csv", "--splices", 2, "--json")

    [report] = json_lines(splices("fake").stdout)
    for kind in ("short_files", "streams"):
        assert [(one["count"], one["confirmed"]["value"]) for one in report[kind].values()] == [(2, 1), (2, 0)]
    assert report["other_incidents"] == 0 and 120 <= report["streams_s"] <= 140
    assert "too few of the list's recordings hold 2 s of speech" in splices("brief").stderr
