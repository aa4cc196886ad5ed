"""`earwitness train`: from manifests to a folder that `screen.model_dir` or `investigate.expert` can name."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from earwitness import terminal
from earwitness.stages import Stages
from earwitness.training.corpus.composer import Composer
from earwitness.training.corpus.manifest import Recording, read_labelled
from earwitness.training.examples import NO_EXPERT, Augmentation, Examples, Renderer
from earwitness.training.fit import Loss, fit, training_device
from earwitness.training.frame_network import FrameNetwork
from earwitness.training.frames import frames_loss
from earwitness.training.recipe import TOOL_KINDS, Member, Recipe, load_recipe
from earwitness.training.scene import scene_loss
from earwitness.training.scene_network import SceneNetwork
from earwitness.training.spectral_network import SpectralNetwork
from earwitness.training.whisper_probe import WhisperProbe
from earwitness_core.errors import InputError
from earwitness_core.messages import digest
from earwitness_core.settings import BankSettings, ScreenSettings, Settings

_CONTENT_LOSS_WEIGHT = {"spectral": 0.5, "whisper": 2.0}


def train(labelled: Sequence[Path], out: Path, recipe_name: str) -> None:
    from earwitness.training import xlsr_aasist

    recipe = load_recipe(recipe_name)
    clips, streams = gather(labelled, "manifest.csv"), gather(labelled, "streams.csv")
    training, dev = ([row for row in clips if row.split == split] for split in ("train", "dev"))
    for split, rows in (("train", training), ("dev", dev)):
        if {row.label for row in rows if row.domain == "speech"} != {"real", "fake"}:
            raise InputError(f"the {split} split needs both real and fake speech")
    shards = Shards(out, training, recipe)
    if recipe.members[0].kind == "xlsr-aasist":
        member = recipe.members[0]
        expert = xlsr_aasist.XlsrAasist.pretrained(member.pretrained)
        _fit_with_progress(expert, xlsr_aasist.loss_on(training, member.batch_size), member, shards)
        xlsr_aasist.publish(expert, dev, out)
    else:
        _train_own(shards, training, dev, [row for row in streams if row.split == "dev"], out / "model")
    terminal.out.print(f"The model is in {out / 'model'}")


def _train_own(
    shards: "Shards", training: list[Recording], dev: list[Recording], streams: list[Recording], folder: Path
) -> None:
    from earwitness.training import export
    from earwitness.training.calibrate import calibrate
    from earwitness.training.calibrate_tools import calibrate_tools
    from earwitness.training.exemplars import build_bank

    recipe = shards.recipe
    tools = {member.kind: member for member in recipe.members if member.kind in TOOL_KINDS}
    if tools:
        Composer(dev).check()  # before hours of training, not after
    networks = [train_member(member, shards) for member in recipe.members if member.kind not in TOOL_KINDS]
    samples = shards.up_to(recipe.first_shards).batch(256, np.random.default_rng(0))[0] if recipe.int8 else None
    if tools:
        scene, frames = (
            SceneNetwork(),
            FrameNetwork(deepcopy(next(n for n in networks if isinstance(n, SpectralNetwork)))),
        )
        _fit_with_progress(scene, scene_loss(training, tools["scene"].batch_size), tools["scene"], shards)
        loss_of = frames_loss(shards.up_to(recipe.shards), tools["frames"], scene.to(training_device()))
        _fit_with_progress(frames, loss_of, tools["frames"], shards)
        export.export_scene(scene.cpu(), folder)
        export.export_frames(frames, folder, samples)
    export.export_screening(networks, folder, samples)
    calibrate(folder, training, dev, streams, recipe.references)
    # An empty site bank, so that this machine's adaptations stay out of the model.
    settings = Settings(screen=ScreenSettings(model_dir=folder), bank=BankSettings(dir=shards.folder / "no-bank"))
    if tools:  # before the bank is built, or each development clip would be voted on by itself
        calibrate_tools(Stages(settings).scorer, folder, dev, recipe.composites)
    build_bank(Stages(settings), dev)


def gather(labelled: Sequence[Path], name: str) -> list[Recording]:
    """A source belongs to the first list that names it, so one list cannot train on what another holds out."""
    recordings: list[Recording] = []
    for path in labelled:
        listed = path / name if path.is_dir() else path
        if name == "manifest.csv" or (path.is_dir() and listed.exists()):
            taken = {row.source for row in recordings} - {""}
            recordings += [row for row in read_labelled(listed) if row.source not in taken]
    return recordings


class Shards:
    """Rendered when first needed. Work is kept under a digest of the data, so a changed corpus starts afresh."""

    def __init__(self, out: Path, training: Sequence[Recording], recipe: Recipe) -> None:
        self.recipe = recipe
        identity = [(row.path.name, row.label, row.domain) for row in training]
        self.folder = out / f"work-{digest(identity, recipe.pieces_per_shard, recipe.channels, recipe.resynthesis)[:8]}"
        self.folder.mkdir(parents=True, exist_ok=True)
        self._renderer = Renderer(training, Augmentation(recipe.channels, recipe.resynthesis))
        self._loaded: tuple[int, Examples] | None = None

    def path(self, number: int) -> Path:
        path = self.folder / f"{number:03}.npy"
        if not path.exists():
            self._renderer.write_shard(path, number, self.recipe.pieces_per_shard)
        return path

    def up_to(self, count: int) -> Examples:
        count = min(count, self.recipe.shards)
        if self._loaded is None or self._loaded[0] != count:
            self._loaded = count, Examples([self.path(number) for number in range(count)])
        return self._loaded[1]


def train_member(member: Member, shards: Shards) -> nn.Module:
    def loss_of(model: nn.Module, step: int, rng: np.random.Generator) -> Tensor:
        examples = shards.up_to(shards.recipe.first_shards + step // shards.recipe.checkpoint_steps)
        audio, crops = examples.batch(member.batch_size, rng)
        clips, fake, content, expert = (
            torch.from_numpy(values.astype(np.float32)).to(training_device())
            for values in (audio, crops["fake"], crops["content"], crops["expert"])
        )
        logits, presence, _ = model(clips)
        own_logit = logits.gather(1, expert.clamp(min=0).long()[:, None])[:, 0]
        authenticity = binary_cross_entropy_with_logits(own_logit, fake, (expert != NO_EXPERT).float())
        return authenticity + _CONTENT_LOSS_WEIGHT[member.kind] * binary_cross_entropy_with_logits(presence, content)

    torch.manual_seed(0)
    network = SpectralNetwork() if member.kind == "spectral" else WhisperProbe(member.pretrained)
    _fit_with_progress(network, loss_of, member, shards)
    return network


def _fit_with_progress(model: nn.Module, loss_of: Loss, member: Member, shards: Shards) -> None:
    checkpoint = shards.folder / f"{member.kind}-{shards.recipe.members.index(member)}.pt"
    with terminal.progress_bars() as progress:
        bar = progress.add_task(member.kind, total=member.steps)
        for done in fit(model, loss_of, member, checkpoint, shards.recipe.checkpoint_steps):
            progress.update(bar, completed=done)
