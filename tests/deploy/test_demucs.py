"""The real HTDemucs class at a tiny size, with random weights."""

import numpy as np
import pytest
import torch
from demucs.htdemucs import HTDemucs

from earwitness.stages import Stages
from earwitness_core.errors import ModelError
from earwitness_core.settings import InvestigateSettings
from tests.scripted.model import scripted_settings
from workers.investigate.components import Component
from workers.models.demucs_separator import DemucsSeparator

TINY = {"channels": 8, "depth": 3, "t_layers": 1, "t_heads": 2, "nfft": 256, "segment": 0.5, "dconv_mode": 0}


def settings_for(folder, sources=("drums", "bass", "other", "vocals")):
    torch.manual_seed(0)
    options = TINY | {"sources": list(sources)}
    state = HTDemucs(**options).state_dict()
    state["tdecoder.2.conv_tr.weight"] *= 300  # untrained stems are so quiet that they count as silence
    package = {"klass": HTDemucs, "args": (), "kwargs": options, "state": state}
    torch.save(package, folder / "weights.th")
    (folder / "tiny.yaml").write_text("models: [weights]")
    return InvestigateSettings(separator="demucs", demucs_model="tiny", demucs_dir=folder)


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return settings_for(tmp_path_factory.mktemp("demucs"))


def test_an_expert_judges_its_stem(settings, synthetic):
    tools = Stages(scripted_settings(investigate=settings)).toolkit.open(synthetic[:24_001])
    tools.detect(Component("speech", 0, 1.5), on_stem=True)
    assert [(step.tool, step.stem) for step in tools.trace] == [
        ("source_separator", "mixture"),
        ("speech_deepfake_detector", "voice"),
    ]
    assert tools.trace[0].model == "tiny"
    np.testing.assert_allclose(sum(tools.stems), tools.audio, atol=1e-6)


@pytest.mark.parametrize("length", [100, 8_001])
def test_stems_keep_the_length_and_follow_the_level(settings, real, length):
    separator, audio = DemucsSeparator(settings), real[32_000 : 32_000 + length]
    loud, quiet = (separator.separate(audio * np.float32(gain), None).voice for gain in (1, 0.01))
    assert (loud.shape, loud.dtype) == ((length,), np.float32) and loud.any()
    np.testing.assert_allclose(quiet * 100, loud, atol=1e-4)


def test_the_voice_is_the_vocals_source_in_step_with_the_audio(settings, real, monkeypatch):
    def only_vocals(model, mixture, shifts):
        return torch.stack([mixture * (source == "vocals") for source in model.sources], 1)

    monkeypatch.setattr("workers.models.demucs_separator.apply_model", only_vocals)
    stems = DemucsSeparator(settings).separate(real[:48_000], None)
    assert stems.background.std() < 0.05 * stems.voice.std()


def test_a_wrong_model_stops_start_up(settings, tmp_path):
    for wrong, cause in [
        (settings.model_copy(update={"demucs_dir": tmp_path / "gone"}), "is not a folder"),
        (settings.model_copy(update={"demucs_model": "other"}), "cannot be loaded"),
        (settings_for(tmp_path, ["drums", "bass"]), "but not vocals"),
    ]:
        with pytest.raises(ModelError, match=cause):
            DemucsSeparator(wrong)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_it_does_not_settle_for_the_cpu(settings):
    with pytest.raises(ModelError, match="is cuda, but PyTorch"):
        DemucsSeparator(settings.model_copy(update={"device": "cuda"}))
