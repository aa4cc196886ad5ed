"""`earwitness train`: from manifests to a folder that `screen.model_dir` or `investigate.expert` can name."""

import shutil
from collections.abc import Iterator, Sequence
from copy import deepcopy
from pathlib import Path

import numpy as np
from torch import nn

from earwitness import terminal
from earwitness.stages import Stages
from earwitness.training.chain.assets import Assets
from earwitness.training.chain.calls import Calls
from earwitness.training.copies import codec_copies
from earwitness.training.corpus.composer import Composer
from earwitness.training.corpus.manifest import Recording, read_labelled
from earwitness.training.dev_sets import DevSets
from earwitness.training.fit import Loss, fit
from earwitness.training.frame_network import FrameNetwork
from earwitness.training.frames import frames_loss
from earwitness.training.recipe import TOOL_KINDS, Member, load_recipe
from earwitness.training.scene import scene_loss
from earwitness.training.scene_network import SceneNetwork
from earwitness.training.screening import Screening
from earwitness.training.shards import Shards
from earwitness.training.spectral_network import SpectralNetwork
from earwitness_core.errors import InputError
from earwitness_core.settings import BankSettings, InvestigateSettings, ScreenSettings, Settings
from workers.bank.folder import BankFolder
from workers.models.files import BUNDLED_MODEL_DIR
from workers.models.scene import SCENE_FILE, SceneModel


def train(labelled: Sequence[Path], out: Path, recipe_name: str, clones: Path | None = None) -> None:
    from earwitness.training import xlsr_aasist

    recipe = load_recipe(recipe_name)
    clips, streams = gather(labelled, "manifest.csv"), gather(labelled, "streams.csv")
    training, dev = ([row for row in clips if row.split == split] for split in ("train", "dev"))
    for split, rows in (("train", training), ("dev", dev)):
        if {row.label for row in rows if row.domain == "speech"} != {"real", "fake"}:
            raise InputError(f"the {split} split needs both real and fake speech")
    assets = Assets(out / "assets", clones)
    shards = Shards(out, [*training, *codec_copies(out / "copies", training, recipe, assets)], recipe, assets)
    if recipe.members[0].kind == "xlsr-aasist":
        member = recipe.members[0]
        expert = xlsr_aasist.XlsrAasist.pretrained(member.pretrained)
        _fit_with_progress(expert, xlsr_aasist.loss_on(training, member.batch_size), member, shards)
        xlsr_aasist.publish(expert, dev, out)
    else:
        streams = [row for row in streams if row.split == "dev"]
        _train_own(shards, training, dev, streams, assets, out)
    terminal.out.print(f"The model is in {out / 'model'}")


def _train_own(
    shards: Shards,
    training: list[Recording],
    dev: list[Recording],
    streams: list[Recording],
    assets: Assets,
    out: Path,
) -> None:
    from earwitness.training import export
    from earwitness.training.calibrate import Hearings, calibrate, capped
    from earwitness.training.calibrate_confirmation import calibrate_confirmation
    from earwitness.training.calibrate_tools import calibrate_tools
    from earwitness.training.comb_priors import fit_combs
    from earwitness.training.exemplars import build_bank

    recipe, folder = shards.recipe, out / "model"
    dev_sets = DevSets(out / "dev", dev, streams, assets, recipe.calls > 0) if recipe.dev_steps else None
    tools = {member.kind: member for member in recipe.members if member.kind in TOOL_KINDS}
    if tools:
        Composer(dev).check()  # before hours of training, not after
    networks = [
        _train_screening(member, shards, dev_sets) for member in recipe.members if member.kind not in TOOL_KINDS
    ]
    combs = None
    if recipe.comb_windows:
        combs = fit_combs(shards.apart(recipe.comb_windows), recipe.comb_windows)
    samples = shards.latest().batch(256, np.random.default_rng(0))[0] if recipe.int8 else None
    export.export_screening(networks, folder, samples)
    if "scene" in tools:
        scene = SceneNetwork()
        _fit_with_progress(scene, scene_loss(training, tools["scene"].batch_size), tools["scene"], shards)
        export.export_scene(scene, folder)
    elif tools:
        shutil.copy(BUNDLED_MODEL_DIR / SCENE_FILE, folder)
    if tools:
        frames = FrameNetwork(deepcopy(next(one for one in networks if isinstance(one, SpectralNetwork))))
        separator = SceneModel(folder, "scene", InvestigateSettings())
        _fit_with_progress(frames, frames_loss(shards, tools["frames"], separator), tools["frames"], shards)
        export.export_frames(frames, folder, samples)
    hearings = Hearings(Calls(dev, assets) if recipe.calls else None)
    calibrate(folder, dev, streams, hearings, recipe, combs=combs)
    # An empty site bank, so that this machine's adaptations stay out of the model.
    settings = Settings(screen=ScreenSettings(model_dir=folder), bank=BankSettings(dir=shards.folder / "no-bank"))
    # The bank is built last, or each development clip would be voted on by itself.
    BankFolder(folder).erase()
    if tools:
        calibrate_tools(Stages(settings).scorer, folder, dev, recipe.composites)
    calibrate_confirmation(settings, (dev, capped(streams)), hearings)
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


def _train_screening(member: Member, shards: Shards, dev_sets: DevSets | None) -> nn.Module:
    screening, checkpoint = Screening(member, shards), _checkpoint(member, shards)
    weights_file = shards.folder.parent / checkpoint.with_suffix(".safetensors").name
    _show_progress(member, screening.train(checkpoint, weights_file, dev_sets))
    return screening.network


def _fit_with_progress(model: nn.Module, loss_of: Loss, member: Member, shards: Shards) -> None:
    _show_progress(member, fit(model, loss_of, member, _checkpoint(member, shards), shards.recipe.checkpoint_steps))


def _checkpoint(member: Member, shards: Shards) -> Path:
    return shards.folder / f"{member.kind}-{shards.recipe.members.index(member)}.pt"


def _show_progress(member: Member, steps: Iterator[int]) -> None:
    with terminal.progress_bars() as progress:
        bar = progress.add_task(member.kind, total=member.steps)
        for done in steps:
            progress.update(bar, completed=done)
