import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from earwitness.training.corpus import channels
from earwitness.training.corpus.manifest import Recording, read_labelled
from earwitness.training.corpus.sources import read_sources
from earwitness.training.examples import Augmentation, Renderer, sampling_weights
from earwitness_core.audio import rms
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


def test_building_from_a_clone_labels_by_rule_and_drops_held_out_audio(real, synthetic, tmp_path):
    clone = tmp_path / "clones" / "someone+voices"
    clone.mkdir(parents=True)
    write_audio(clone / "gt-leaked.wav", real[:80_000])
    write_audio(clone / "gt-new.wav", real[200_000:280_000])
    write_audio(clone / "tts-piper.wav", synthetic[:80_000])
    git = ["git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Add audio"]):
        subprocess.run(git + arguments, check=True)
    rules = [{"match": "gt-", "label": "real"}, {"match": r"tts-(\w+)", "label": "fake", "generator": r"\1"}]
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    source = {"source": "someone/voices", "commit": commit, "split": "train", "licence": "MIT", "rules": rules}
    (tmp_path / "sources.jsonl").write_text(json.dumps(source))
    write_audio(tmp_path / "held.ogg", real[10_123:70_000], "libopus", 48_000)
    (tmp_path / "held.csv").write_text("path,label,split\nheld.ogg,real,test\n")
    options = ["--out", "out", "--clones", "clones", "--sources", "sources.jsonl", "--held-out", "held.csv"]
    assert cli("corpus", "build", *options, cwd=tmp_path).returncode == 0
    built = {(row.source_path, row.label, row.generator) for row in read_labelled(tmp_path / "out" / "manifest.csv")}
    assert built == {("gt-new.wav", "real", ""), ("tts-piper.wav", "fake", "piper")}
