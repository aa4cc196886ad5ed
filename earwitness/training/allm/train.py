"""`earwitness allm train`: from manifests to a folder that `allm.model` can name."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from peft import get_peft_model_state_dict, set_peft_model_state_dict
from safetensors.torch import load_file, save_file

from earwitness import terminal
from earwitness.stages import Stages
from earwitness.training.allm.alignment import align
from earwitness.training.allm.encoded import doubted, encoded_scenes, slowed
from earwitness.training.allm.fit import fit
from earwitness.training.allm.lessons import Annotated, Lessons
from earwitness.training.allm.recipe import Recipe
from earwitness.training.allm.scenes import Scenes
from earwitness.training.corpus.channels import Rng
from earwitness.training.corpus.manifest import Recording
from earwitness.training.fit import training_device
from earwitness_core.errors import InputError
from earwitness_core.messages import digest
from earwitness_core.settings import Settings
from workers.investigate.allm.card import ADAPTER_FILE, CARD_FILE, PROJECTOR_FILE, read_card
from workers.investigate.allm.chat import Clip
from workers.investigate.allm.local.loading import loading
from workers.investigate.allm.local.network import Network, fastest_dtype
from workers.investigate.allm.local.small import SmallNetwork
from workers.investigate.allm.tooldf.compact import Compact


def train(
    recordings: Sequence[Recording], out: Path, recipe: Recipe, settings: Settings, start: Path | None = None
) -> Path:
    """Work is kept under digests of what it depends on, so a changed corpus or recipe starts afresh.

    `start` is a trained model's folder, whose adapter is trained further.
    """
    if not (training := [row for row in recordings if row.split == "train"]):
        raise InputError("no row has the split 'train'")
    if start and read_card(start) != recipe.card:
        raise InputError(f"{start} was trained from other models than this recipe names")
    work = out / f"work-{digest([(row.path.name, row.label, row.domain) for row in training], recipe.encoder)[:8]}"
    work.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    network, lessons = (_small if recipe.kind == "small" else _omni)(training, recipe, settings, work)
    adapter = network.add_lora(recipe.lora_rank, recipe.lora_alpha)
    if start:
        _continue_from(start, network, adapter)
    if isinstance(network, SmallNetwork):
        network.projector.words.requires_grad_()
    with terminal.progress_bars() as progress:
        bar = progress.add_task("training", total=recipe.steps)
        for done in fit(network, lessons.batch, recipe, work / f"checkpoint-{digest(recipe, start)[:8]}.pt"):
            progress.update(bar, completed=done)
    return publish(network, adapter, recipe, out / "model")


def _continue_from(start: Path, network: Network, adapter: Any) -> None:
    """The part of the projector that names what is heard stays as it was just taught."""
    try:
        set_peft_model_state_dict(adapter, load_file(start / ADAPTER_FILE))
        if isinstance(network, SmallNetwork):
            network.projector.load_state_dict({"words": load_file(start / PROJECTOR_FILE)["words"]}, strict=False)
    except RuntimeError as error:
        raise InputError(f"{start} has another LoRA rank or encoder than this recipe") from error


def _small(training: list[Recording], recipe: Recipe, settings: Settings, work: Path) -> tuple[Network, Lessons]:
    device = training_device()
    toolkit = Stages(settings).toolkit
    with loading(recipe.card):
        network = SmallNetwork(recipe.base, recipe.encoder).to(device)
    network.cast_bases(fastest_dtype(device))
    with terminal.progress_bars() as progress:
        hearing = encoded_scenes(
            Scenes(training),
            recipe.scenes,
            lambda audio: toolkit.open(audio).content_frames,
            network.encoder,
            work / toolkit.calibration.scene_model,
        )
        scenes = list(progress.track(hearing, recipe.scenes, description="scenes"))
    align(network.projector, scenes, recipe.projector_steps)

    def scene(number: int, rng: Rng) -> Annotated:
        clip, parts = scenes[number]
        return slowed(doubted(clip, rng), parts, rng)

    return network, Lessons(recipe, Compact(), scene)


def _omni(training: list[Recording], recipe: Recipe, settings: Settings, work: Path) -> tuple[Network, Lessons]:
    from workers.investigate.allm.local.omni import OmniNetwork
    from workers.investigate.allm.tooldf.hermes import Hermes
    from workers.investigate.allm.tooldf.prompts import system_text

    device, scenes = training_device(), Scenes(training)

    def scene(number: int, rng: Rng) -> Annotated:
        drawn = scenes.draw(number)
        return Clip(drawn.audio), drawn.parts

    with loading(recipe.card):
        network = OmniNetwork(recipe.base, fastest_dtype(device)).to(device)
    return network, Lessons(recipe, Hermes(system_text(settings.allm)), scene)


def publish(network: Network, adapter: Any, recipe: Recipe, folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    weights = get_peft_model_state_dict(adapter, save_embedding_layers=False)
    save_file({name: values.half().cpu() for name, values in weights.items()}, folder / ADAPTER_FILE)
    adapter.active_peft_config.save_pretrained(folder)
    if isinstance(network, SmallNetwork):
        save_file(network.projector.state_dict(), folder / PROJECTOR_FILE)
    (folder / CARD_FILE).write_text(recipe.card.model_dump_json(indent=2, exclude_none=True) + "\n", encoding="utf-8")
    return folder
