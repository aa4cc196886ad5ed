"""Every recipe at a tiny size, through to a scan with what it made."""

import numpy as np
import pytest
import torch
import yaml
from transformers import Wav2Vec2Config, Wav2Vec2Model, WhisperConfig, WhisperModel

from earwitness import Monitor
from earwitness.stages import Stages
from earwitness.training.export import Ensemble, export_screening
from earwitness.training.fit import fit
from earwitness.training.recipe import RECIPES, Member, load_recipe
from earwitness.training.run import train
from earwitness.training.spectral_network import SpectralNetwork
from earwitness.training.whisper_network import WhisperNetwork
from earwitness_core.config import load_settings
from earwitness_core.settings import ScreenSettings, Settings
from tests.support import write_audio, write_list
from workers.investigate.components import Component
from workers.models.files import network_name
from workers.models.onnx_detector import OnnxDetector
from workers.models.outside_expert import OutsideExpert


@pytest.fixture
def corpus(real, synthetic, tmp_path):
    rows = ["path,label,split,source"]
    for label, audio in (("real", real), ("fake", synthetic)):
        for number, piece in enumerate(np.array_split(audio, 6)):
            write_audio(tmp_path / f"{label}{number}.wav", piece)
            rows.append(f"{label}{number}.wav,{label},{'train' if number % 2 else 'dev'},source{number}")
    (tmp_path / "manifest.csv").write_text("\n".join(rows))
    return tmp_path


def run_recipe(corpus, **recipe):
    (corpus / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    train([corpus], corpus / "run", str(corpus / "recipe.yaml"))
    return corpus / "run" / "model"


def test_the_shipped_recipes_are_valid():
    assert {path.stem for path in RECIPES.glob("*.yaml") if load_recipe(path.stem).members} == {
        "bundled",
        "quick",
        "xlsr-aasist",
    }


def test_a_trained_screening_model_loads_and_tells_its_two_voices_apart(corpus, real, synthetic):
    members = [{"kind": "spectral", "steps": 80, "batch_size": 4, "learning_rate": 0.004}]
    model_dir = run_recipe(corpus, members=members, pieces_per_shard=30, references=10, channels=False)
    monitor = Monitor(Settings(screen=ScreenSettings(model_dir=model_dir)))
    on_real, on_fake = monitor.scan(real, 16_000), monitor.scan(synthetic, 16_000)
    assert on_real.score < on_fake.score
    assert on_fake.verdict == "uncertain"  # so little development data cannot show that it keeps the budget


def test_the_tools_train_export_and_calibrate(real, synthetic, tmp_path):
    write_list(tmp_path, real, synthetic, splits=("train", "dev"))
    members = [
        {"kind": kind, "steps": 2, "batch_size": 2, "learning_rate": 0.001} for kind in ("spectral", "scene", "frames")
    ]
    folder = run_recipe(
        tmp_path, members=members, pieces_per_shard=60, references=10, channels=False, composites=4, int8=False
    )
    stages = Stages(Settings(screen=ScreenSettings(model_dir=folder)))
    assert stages.toolkit.calibration.scene_model == network_name(folder / "scene.onnx")
    assert {entry.encoding.encoder for entry in stages.bank.bundled_entries} == {stages.manifest.id}
    assert np.isfinite(stages.toolkit.open(real[:48_000]).detect(Component("speech", 0, 3), on_stem=True).log_odds)


def test_the_export_computes_what_the_networks_do_even_on_silence(real, tmp_path):
    sizes = {"encoder_layers": 2, "decoder_layers": 1, "encoder_attention_heads": 2, "decoder_attention_heads": 2}
    WhisperModel(WhisperConfig(d_model=16, init_std=0.3, **sizes)).save_pretrained(tmp_path / "whisper")
    members = [SpectralNetwork(), WhisperNetwork(str(tmp_path / "whisper"))]
    clips = real[16_000:64_000].reshape(3, -1).copy()
    clips[0, 8000:], clips[1] = 0, 0
    export_screening(members, tmp_path, None)
    expected = Ensemble(members).eval()(torch.from_numpy(clips))[0].detach().numpy()
    np.testing.assert_allclose(OnnxDetector(tmp_path, ScreenSettings()).run(clips).logits, expected, atol=1e-3)


def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path):
    member = Member(kind="spectral", steps=6, learning_rate=0.1)

    def loss_of(model, step, rng):
        return model(torch.from_numpy(rng.random((2, 16, 3, 3), np.float32))).float().square().mean()

    def run(name, stop_at=None):
        torch.manual_seed(0)
        model = torch.nn.Conv2d(16, 4, 3)
        for done in fit(model, loss_of, member, tmp_path / name, checkpoint_steps=2):
            if done == stop_at:
                break
        return model.weight

    assert not torch.equal(run("broken.pt", stop_at=3), run("whole.pt"))
    assert torch.equal(run("broken.pt"), run("whole.pt"))


def test_xlsr_aasist_trains_and_exports_as_an_outside_expert(corpus, real):
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 16,
        "conv_dim": [8] * 7,
    }
    config = Wav2Vec2Config(feat_extract_norm="layer", do_stable_layer_norm=True, **sizes)
    Wav2Vec2Model(config).save_pretrained(corpus / "xlsr")
    member = {
        "kind": "xlsr-aasist",
        "pretrained": str(corpus / "xlsr"),
        "steps": 2,
        "batch_size": 2,
        "learning_rate": 1e-3,
        "muon": False,
    }
    declared = load_settings(run_recipe(corpus, members=[member]) / "settings.yaml").investigate.expert
    assert (declared.input_samples, declared.positive) == (64_600, "fake")
    assert np.isfinite(OutsideExpert.declared(declared, 1).log_odds(real[:20_000]))
