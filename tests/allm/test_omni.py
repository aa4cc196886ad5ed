"""Qwen2.5-Omni's own transformers class, at a tiny size with random weights."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import (
    PreTrainedTokenizerFast,
    Qwen2_5OmniThinkerConfig,
    Qwen2_5OmniThinkerForConditionalGeneration,
    WhisperFeatureExtractor,
)

from earwitness.training.allm.fit import MASKED, encode, summed_loss
from earwitness.training.allm.lessons import trajectory
from earwitness.training.allm.recipe import load_recipe
from earwitness.training.allm.train import train
from earwitness.training.corpus.composer import Part
from earwitness.training.corpus.manifest import read_labelled
from earwitness_core.errors import ModelError, OrchestratorError
from tests.allm.support import SECOND, settings_with
from tests.support import write_list
from workers.investigate.allm import open_orchestrator
from workers.investigate.allm.chat import Clip, Deadline, Form
from workers.investigate.allm.tooldf.hermes import Hermes
from workers.investigate.components import Component

SPECIAL = ["<|im_start|>", "<|im_end|>", "<|audio_bos|>", "<|AUDIO|>", "<|audio_eos|>"]


@pytest.fixture(scope="module", autouse=True)
def float32():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
        yield


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """In the published layout: the thinker is one part of the model, and its weights have their older names."""
    folder = tmp_path_factory.mktemp("omni")
    vocabulary = {
        token: number for number, token in enumerate([*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet())])
    }
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    fast = PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|im_end|>", extra_special_tokens=SPECIAL)
    fast.save_pretrained(folder)
    WhisperFeatureExtractor(feature_size=128).save_pretrained(folder)
    config = Qwen2_5OmniThinkerConfig(
        audio_config={"encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 16, "d_model": 16}
        | {"output_dim": 32, "initializer_range": 0.3},
        vision_config={"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32},
        text_config={"vocab_size": 272, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
        | {"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.3}
        | {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [2, 3, 3]}},
        audio_start_token_id=2,
        audio_token_index=3,
        audio_end_token_id=4,
        vision_start_token_id=270,
    )
    torch.manual_seed(0)
    weights = Qwen2_5OmniThinkerForConditionalGeneration(config).state_dict()
    older = {
        "thinker." + name.removeprefix("model.").replace("language_model", "model"): values.clone()
        for name, values in weights.items()
    }
    save_file(older, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"model_type": "qwen2_5_omni", "thinker_config": config.to_dict()}))
    return folder


@pytest.fixture(scope="module")
def tuned(base, real, synthetic, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    recordings = read_labelled(write_list(folder, real, synthetic, ("train",)))
    tiny = {"base": str(base), "scenes": 2, "epochs": 2, "batch_size": 2, "learning_rate": 0.05}
    return train(recordings, folder, load_recipe("tooldf").model_copy(update=tiny), settings_with())


@pytest.fixture(scope="module")
def dialogue(real):
    parts = [Part(Component("speech", 0, 2), True, "")]
    return trajectory(Hermes("rules"), Clip(real[: 2 * SECOND]), parts, np.random.default_rng(0))


def opened(**allm):
    return open_orchestrator(settings_with({name: str(value) for name, value in allm.items()})).model


def loss_of(model, *dialogues):
    with torch.no_grad():
        return summed_loss(model.network, [encode(model.network, one, 4096) for one in dialogues]).item()


def test_generation_matches_the_librarys_own_and_depends_on_the_audio(base, real, synthetic):
    model, audio = opened(model=base), real[: 2 * SECOND]
    network, features = model.network, WhisperFeatureExtractor.from_pretrained(base)
    heard = features(audio, sampling_rate=SECOND, return_attention_mask=True, return_tensors="pt")
    prompt = network.tokens(
        "<|im_start|>system\nrules<|im_end|>\n<|im_start|>user\n"
        f"<|audio_bos|>{'<|AUDIO|>' * 50}<|audio_eos|>well?<|im_end|>\n<|im_start|>assistant\n"
    )
    letters = set(network.tokens("abcdefghijklmnopqrstuvwxyz"))
    expected = network.thinker.generate(
        input_ids=torch.tensor([prompt]),
        attention_mask=torch.ones(1, len(prompt), dtype=torch.long),
        input_features=heard.input_features,
        feature_attention_mask=heard.attention_mask,
        suppress_tokens=[token for token in range(272) if token not in letters],
        max_new_tokens=16,
        do_sample=False,
    )[0, len(prompt) :]
    ours, other = (
        model.chat("rules", Deadline(60)).ask([Clip(one), "well?"], Form("[a-z]{16}"))
        for one in (audio, synthetic[: 2 * SECOND])
    )
    assert other != ours == network.tokenizer.decode(expected)


def test_no_guess_changes_a_reply(base):
    model = opened(model=base)

    def talk(guess):
        chat = model.chat("rules", Deadline(60))
        return [chat.ask([prompt], Form("[a-z]{6}, [a-z]{6}", guess=guess)) for prompt in ("well?", "and?")]

    first, _ = plain = talk(None)
    for guess in (lambda _: first, lambda _: first + "more", lambda _: first[:3] + "zzzzz", lambda start: start + "ab"):
        assert talk(guess) == plain


def test_a_schema_is_enforced_and_a_reply_is_bounded(base, monitor, real):
    schema = {"type": "object", "properties": {"label": {"enum": ["real", "fake"]}}, "required": ["label"]}
    chat = opened(model=base).chat("rules", Deadline(60))
    reply = chat.ask([Clip(real[:SECOND])], Form(schema=schema | {"additionalProperties": False}))
    assert json.loads(reply)["label"] in ("real", "fake")
    for allm, message in (({"max_tokens": 16}, "cut off|neither"), ({"timeout_s": 1e-6}, "did not finish")):
        orchestrator = open_orchestrator(settings_with({"model": str(base), **allm}))
        with pytest.raises(OrchestratorError, match=message):
            orchestrator.direct(monitor.stages.toolkit.open(real[:SECOND]))


def test_only_the_models_own_replies_are_in_the_loss(base, dialogue):
    model = opened(model=base)
    targets = encode(model.network, dialogue, 4096).targets
    counted = model.network.tokenizer.decode(targets[targets != MASKED])
    assert counted == "".join(reply + "<|im_end|>" for _, reply in dialogue.exchanges)
    assert "tool_response" not in counted


def test_the_papers_recipe_trains_an_adapter_that_loads(base, tuned, dialogue):
    config = json.loads((tuned / "adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"]) == (64, 16)
    assert loss_of(opened(model=tuned), dialogue) < loss_of(opened(model=base), dialogue)


def test_an_adapter_with_the_older_layer_names_loads_and_a_strangers_does_not(base, tuned, dialogue, tmp_path):
    weights = load_file(tuned / "adapter_model.safetensors")
    shutil.copy(tuned / "adapter_config.json", tmp_path)

    def renamed(old, new):
        save_file(
            {name.replace(old, new): one for name, one in weights.items()}, tmp_path / "adapter_model.safetensors"
        )
        return opened(model=base, adapter=tmp_path)

    assert loss_of(renamed("language_model.", ""), dialogue) == loss_of(opened(model=tuned), dialogue)
    with pytest.raises(ModelError, match="for another model"):
        renamed("layers.1", "layers.7")


def test_a_folder_without_a_model_is_a_clear_error(tmp_path):
    with pytest.raises(ModelError, match="cannot be loaded"):
        opened(model=tmp_path)
