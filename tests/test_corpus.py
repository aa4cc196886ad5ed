import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from earwitness.training.corpus import channels
from earwitness.training.corpus.build import build_corpus
from earwitness.training.corpus.fingerprints import FingerprintIndex
from earwitness.training.corpus.manifest import Recording, read_labelled
from earwitness.training.corpus.sources import PublicSource, read_sources
from earwitness.training.examples import Augmentation, Renderer, sampling_weights
from earwitness_core.audio import SAMPLE_RATE, rms
from streamer.media.decode import read_mono
from tests.support import cli, write_audio


def test_each_source_has_one_split_and_non_commercial_ones_are_test_only():
    sources = read_sources()
    assert len({source.source.lower() for source in sources}) == len(sources)
    assert {source.split for source in sources if "-NC" in source.licence} == {"test"}


@pytest.mark.parametrize(("name", "codec"), [(name, codec) for name, _, codec in channels.CODECS])
def test_each_codec_keeps_the_speech(real, name, codec):
    coded = codec(real[:48_000], np.random.default_rng(0))
    assert coded.shape == (48_000,)
    assert 0.4 < rms(coded) / rms(real[:48_000]) < 1.2
    assert np.array_equal(coded, real[:48_000]) == (name == "none")


def test_the_label_has_no_say_in_channel_level_silence_or_length(real, tmp_path):
    path = write_audio(tmp_path / "a.wav", real[:80_000])
    renderer = Renderer([Recording(path, "real"), Recording(path, "fake")], Augmentation(resynthesis=0))
    for seed in range(25):
        (one, one_crops), (other, other_crops) = (
            renderer.render(index, np.random.default_rng(seed)) for index in (0, 1)
        )
        np.testing.assert_array_equal(one, other)
        np.testing.assert_array_equal(one_crops[["start", "weight"]], other_crops[["start", "weight"]])
        assert one_crops["weight"].sum() == pytest.approx(1)


def test_labels_are_drawn_equally_however_many_there_are():
    rows = [Recording(Path("a"), "fake", source="large")] * 90 + [Recording(Path("a"), "real", source="small")] * 10
    assert sampling_weights(rows)[:90].sum() == pytest.approx(0.5)


def _clone(clones: Path, name: str, files: dict[str, np.ndarray | str], **entry) -> dict:
    """Commits the files to a new repository, and returns its line of the source list."""
    clone = clones / name.replace("/", "+")
    clone.mkdir(parents=True)
    for path, content in files.items():
        if isinstance(content, str):
            (clone / path).write_text(content)
        else:
            write_audio(clone / path, content)
    git = ["git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Add audio"]):
        subprocess.run(git + arguments, check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    return {"source": name, "commit": commit, "split": "train", "licence": "MIT"} | entry


def _build(folder: Path, *entries: dict, name: str = "manifest.csv") -> list[Recording]:
    sources = [PublicSource.model_validate(entry) for entry in entries]
    assert build_corpus(sources, folder / "out", folder, FingerprintIndex([])) == 0
    return read_labelled(folder / "out" / name)


def _noise(seconds: float, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).uniform(-0.3, 0.3, round(seconds * SAMPLE_RATE)).astype(np.float32)


def _seconds(row: Recording) -> float:
    return len(read_mono(row.path)) / SAMPLE_RATE


def test_a_quota_spreads_clips_through_a_long_file(tmp_path):
    rising = _noise(48) * np.linspace(0.2, 1, 48 * SAMPLE_RATE, dtype=np.float32)
    rules = [{"match": "wav", "label": "real"}]
    clips = _build(tmp_path, _clone(tmp_path, "a/b", {"long.wav": rising}, quota={"clips": 2}, rules=rules))
    assert [_seconds(clip) for clip in clips] == [8, 8]
    first, second = (rms(read_mono(clip.path)) for clip in clips)
    assert second > 1.8 * first


def test_speaker_tables_describe_clips_and_keep_a_speaker_in_one_split(tmp_path):
    def common_voice(name, split, speakers, seed):
        rows = [f"{speaker}\t{index}.mp3\tforties\tfemale_feminine\tpt-BR" for index, speaker in enumerate(speakers)]
        files = {f"{index}.wav": _noise(3, seed + index) for index in range(len(speakers) + 1)}
        files["validated.tsv"] = "\n".join(["client_id\tpath\tage\tgender\tlocale", *rows])
        entry = {"speaker_tables": "tsv$", "quota": {"clips": 9}, "rules": [{"match": "wav", "label": "real"}]}
        return _clone(tmp_path, name, files, split=split, **entry)

    clips = _build(tmp_path, common_voice("a/b", "train", "xxy", 0), common_voice("a/c", "test", "y", 10))
    assert [(clip.split, clip.speaker[-1], _seconds(clip)) for clip in clips] == [("train", "x", 6), ("test", "y", 3)]
    assert {(clip.language, clip.sex, clip.age) for clip in clips} == {("pt", "female", "forties")}


def test_a_call_leg_becomes_streams_without_its_long_silences(tmp_path):
    leg = np.concatenate([part for seed in range(6) for part in (_noise(4, seed), np.zeros(20 * SAMPLE_RATE, "f4"))])
    rule = {
        "match": r"(\w+)-(\w+)",
        "label": "fake",
        "generator": r"\1",
        "tags": {"channel": "call", "language": r"\2"},
    }
    entry = {"split": "test", "quota": {"streams": 5}, "shorten_pauses": True, "rules": [rule]}
    [stream] = _build(tmp_path, _clone(tmp_path, "a/b", {"Gemini-de.wav": leg}, **entry), name="streams.csv")
    assert (stream.vendor, stream.channel, stream.language) == ("google", "call", "de")
    assert _seconds(stream) == pytest.approx(6 * 4 + 5, abs=0.2)


def test_a_source_is_cut_again_for_new_labels_but_not_for_new_tags():
    def digest(basis="", **rule):
        entry = {"source": "a/b", "commit": "0" * 40, "split": "dev", "licence": "MIT", "basis": basis}
        return PublicSource.model_validate(entry | {"rules": [{"match": "wav", "label": "real"} | rule]}).digest

    assert digest() == digest(basis="README", tags={"language": "en"}) != digest(label="fake")


def test_building_from_a_clone_labels_by_rule_and_drops_held_out_audio(real, synthetic, tmp_path):
    files = {"gt-leaked.wav": real[:80_000], "gt-new.wav": real[200_000:280_000], "tts-piper.wav": synthetic[:80_000]}
    rules = [{"match": "gt-", "label": "real"}, {"match": r"tts-(\w+)", "label": "fake", "generator": r"\1"}]
    source = _clone(tmp_path / "clones", "someone/voices", files, rules=rules)
    (tmp_path / "sources.jsonl").write_text(json.dumps(source))
    write_audio(tmp_path / "held.ogg", real[10_123:70_000], "libopus", 48_000)
    (tmp_path / "held.csv").write_text("path,label,split\nheld.ogg,real,test\n")
    options = ["--out", "out", "--clones", "clones", "--sources", "sources.jsonl", "--held-out", "held.csv"]
    assert cli("corpus", "build", *options, cwd=tmp_path).returncode == 0
    built = {(row.source_path, row.label, row.generator) for row in read_labelled(tmp_path / "out" / "manifest.csv")}
    assert built == {("gt-new.wav", "real", ""), ("tts-piper.wav", "fake", "piper")}
