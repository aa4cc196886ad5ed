"""The trainer, on the small model's architecture with tiny random bases."""

import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import load_file
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM, WhisperConfig, WhisperModel
from typer.testing import CliRunner

from earwitness.cli.commands.root import app
from earwitness.evaluation.composites import MIXED
from earwitness.training.allm import train as training
from earwitness.training.allm.fit import encode, summed_loss
from earwitness.training.allm.recipe import RECIPES, load_recipe
from earwitness.training.allm.routing_study import Attempt, Outcome, Route, build_report
from earwitness.training.corpus.manifest import read_labelled
from earwitness_core.errors import InputError, OrchestratorError
from tests.allm.support import settings_with
from tests.support import write_list
from workers.investigate.allm import open_orchestrator
from workers.investigate.allm.chat import Dialogue, Exchange
from workers.investigate.components import Component


@pytest.fixture(scope="module")
def folder(tmp_path_factory, real, synthetic):
    folder, small = tmp_path_factory.mktemp("training"), load_recipe("small")
    write_list(folder, real, synthetic, ("train",))
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(small.base)
    tokenizer.save_pretrained(folder / "language")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes)).save_pretrained(folder / "language")
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    halves = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    WhisperModel(WhisperConfig(d_model=16, **halves)).save_pretrained(folder / "whisper")
    tiny = {"scenes": 4, "epochs": 3, "batch_size": 3, "projector_steps": 2, "checkpoint_steps": 2}
    bases = {"base": str(folder / "language"), "encoder": str(folder / "whisper")}
    (folder / "recipe.yaml").write_text(yaml.safe_dump(small.model_dump() | tiny | bases))
    return folder


@pytest.fixture(scope="module")
def trained(folder):
    arguments = ["allm", "train", folder, "--out", folder / "whole", "--recipe", folder / "recipe.yaml"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("earwitness_core.logs.configure_logs", lambda _: None)  # the runner's streams close with it
        assert CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).exit_code == 0
    return folder / "whole" / "model"


def train(folder, out, start=None, **changes):
    recipe = load_recipe(str(folder / "recipe.yaml")).model_copy(update=changes)
    return training.train(read_labelled(folder / "manifest.csv"), folder / out, recipe, settings_with(), start)


def adapter_of(model):
    return torch.cat([one.flatten() for _, one in sorted(load_file(model / "adapter_model.safetensors").items())])


def test_an_interrupted_run_ends_where_a_whole_one_does(folder, trained, monkeypatch):
    batch, asked = training.Lessons.batch, []

    def interrupted(lessons, step):
        asked.append(step)
        if len(asked) == 4:
            raise KeyboardInterrupt
        return batch(lessons, step)

    monkeypatch.setattr(training.Lessons, "batch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(folder, "resumed")
    assert torch.allclose(adapter_of(train(folder, "resumed")), adapter_of(trained), atol=1e-3)
    assert asked == [0, 1, 2, 3, 2, 3]


def test_a_trained_model_can_be_trained_further(folder, trained):
    before = adapter_of(trained)
    assert torch.allclose(adapter_of(train(folder, "further", trained, learning_rate=1e-9)), before)
    with pytest.raises(InputError, match="another LoRA rank"):
        train(folder, "further", trained, lora_rank=2)


def test_lessons_that_share_a_row_do_not_see_each_other(trained):
    network = open_orchestrator(settings_with({"model": str(trained)})).model.network.float()
    with torch.no_grad():
        lessons = [encode(network, Dialogue("", [Exchange([text], text * 2)]), 99) for text in ("one ", "a b c ")]
        assert summed_loss(network, lessons) == pytest.approx(sum(summed_loss(network, [one]) for one in lessons))


@pytest.mark.parametrize("path", sorted(RECIPES.iterdir()), ids=lambda path: path.stem)
def test_every_recipe_loads(path):
    assert load_recipe(path.stem).steps > 10


def test_a_recipe_written_for_0_2_0_loads(tmp_path):
    small = load_recipe("small")
    (tmp_path / "old.yaml").write_text(yaml.safe_dump(small.model_dump() | {"cue_share": 0.25, "exemplars": 300}))
    assert load_recipe(str(tmp_path / "old.yaml")) == small


def test_the_study_is_strict_and_a_deaf_model_gains_nothing_over_swapped_audio():
    def attempt(content, is_right=True):
        components = [Component(content, 0, 1)]
        return Attempt(Route.of(components, False), components, is_right)

    def report(allm):
        truths = [(condition, fake, attempt(kind)) for condition in MIXED for fake in (False, True) for kind in kinds]
        return build_report([Outcome(*truth, truth[2], *allm(truth[2]), 1, 1) for truth in truths], "model")

    kinds = ["speech", "music"] * 20
    listening, deaf = report(lambda true: (true, None)), report(lambda _: (attempt("speech"), None))
    broken = report(lambda _: (Attempt(None, [], False), OrchestratorError("no")))
    assert (listening.systems["allm"].match.both, listening.chance.both) == (1, 0.5)
    assert np.isclose(listening.swapped.both, 0.5, atol=0.1)
    assert deaf.systems["allm"].match.both == deaf.swapped.both == 0.5
    assert (broken.parsed, broken.systems["allm"].mean_macro_f1, broken.failures) == (0, 0, {"no": 240})
