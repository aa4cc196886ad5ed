"""Exports of transformers' own architectures, at a tiny size. Each is checked against transformers as it is written."""

import json

import numpy as np
import pytest

from earwitness import Monitor
from earwitness.importing.graph import write_graph
from earwitness.importing.source import Source, find
from earwitness_core.errors import ModelError
from tests.importing.support import imported, voice
from tests.scripted.model import scripted_settings
from tests.support import write_audio
from workers.models.imported import GRAPH_FILE
from workers.models.outside_network import OutsideNetwork

pytestmark = pytest.mark.slow

_SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
_WAVEFORM = _SMALL | {"conv_dim": [8] * 7, "num_conv_pos_embedding_groups": 2, "classifier_proj_size": 8}
_ARCHITECTURES = {
    "wav2vec2": ("Wav2Vec2", _WAVEFORM),
    "wavlm": ("Wav2Vec2", _WAVEFORM | {"use_weighted_layer_sum": True}),
    "hubert": ("Wav2Vec2", _WAVEFORM),
    "whisper": ("Whisper", {"d_model": 16, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 16}),
    "audio-spectrogram-transformer": ("AST", _SMALL),
}


def tiny(kind, labels=("spoof", "bonafide")):
    import torch
    import transformers

    torch.manual_seed(0)
    extractor, sizes = _ARCHITECTURES[kind]
    spread = {"init_std" if kind == "whisper" else "initializer_range": 0.3}
    config = transformers.AutoConfig.for_model(kind, id2label=dict(enumerate(labels)), **sizes, **spread)
    model = transformers.AutoModelForAudioClassification.from_config(config)
    return model.eval(), getattr(transformers, f"{extractor}FeatureExtractor")()


def saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return Source(str(folder), window_s=2)


@pytest.mark.parametrize("kind", _ARCHITECTURES)
def test_the_graph_gives_the_models_own_odds(kind, tmp_path, real, synthetic):
    model, extractor = tiny(kind, ("tts", "real", "vc"))
    source = saved(tmp_path / "model", model, extractor)
    graph = write_graph(source, find(source), tmp_path)
    windows = np.stack([real[32_000:64_000], synthetic[32_000:64_000], voice(2)])
    features = extractor(list(windows), sampling_rate=16_000, return_tensors="pt")
    real_share = model(**features).logits.detach().softmax(1)[:, 1].numpy()
    logits = OutsideNetwork(tmp_path / GRAPH_FILE, kind, graph.signature, 1, batch_size=3).logits(windows)
    assert logits == pytest.approx(np.log(1 / real_share - 1), abs=2e-3)
    assert (graph.named_positive, np.ptp(logits) > 4e-3) == ("fake", True)


def test_a_classifier_without_its_head_is_refused(tmp_path):
    model, extractor = tiny("wav2vec2")
    source = saved(tmp_path / "model", model.wav2vec2, extractor)
    config = json.loads((path := tmp_path / "model/config.json").read_text())
    path.write_text(json.dumps(config | {"architectures": [type(model).__name__]}))
    with pytest.raises(ModelError, match=r"no weights for classifier\.bias"):
        write_graph(source, find(source), tmp_path)


def test_a_classifier_with_a_trained_head_raises_an_alert(tmp_path):
    import torch

    model, extractor = tiny("wav2vec2")
    pooled, fake = [], torch.arange(64) % 2
    hook = model.classifier.register_forward_pre_hook(lambda _, inputs: pooled.append(inputs[0].detach()))
    audio = [voice(2, marked=bool(label), seed=100 + seed) for seed, label in enumerate(fake)]
    model(**extractor(audio, sampling_rate=16_000, return_tensors="pt"))
    hook.remove()
    design = torch.nn.functional.pad(pooled[0], (0, 1), value=1).double()
    fitted = torch.linalg.lstsq(design, torch.stack([fake, 1 - fake], 1).double()).solution
    model.classifier.load_state_dict({"weight": fitted[:-1].T, "bias": fitted[-1]})
    saved(tmp_path / "model", model, extractor)
    for label in ("real", "fake"):
        (tmp_path / label).mkdir()
        for seed in range(20):
            write_audio(tmp_path / label / f"{seed}.wav", voice(8, marked=label == "fake", seed=seed))
    report = imported(tmp_path / "model", tmp_path, tmp_path / "out", {"window_s": 2})
    # Twenty real recordings put the default budget's bar beyond so small a model.
    monitor = Monitor(scripted_settings(screen={"model_dir": report.folder}, track={"false_alarm_budget": 0.05}))
    assert [monitor.scan(voice(12, marked=one, seed=77), 16_000).verdict for one in (False, True)] == ["real", "fake"]
