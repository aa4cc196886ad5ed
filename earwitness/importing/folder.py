"""Writes the model folder. It holds its own copy of the host, so that an upgrade changes none of its scores."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from earwitness.stages import Stages
from earwitness_core.errors import InputError
from workers.bank.folder import BankFolder
from workers.investigate.tools import FRAMES_FILE
from workers.models.files import write_model_file
from workers.models.imported import IMPORTED_FILE, Imported
from workers.models.onnx_detector import NETWORK_FILE
from workers.models.router import REFERENCE_FILE
from workers.models.scene import SCENE_FILE
from workers.models.tool_calibration import TOOLS_FILE, load_tools
from workers.models.voice import VOICE_FILE
from workers.models.voice_network import VOICE_NETWORK_FILE

SETTINGS_FILE = "settings.yaml"


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """What is written there appears at `out` in one step, or not at all."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is in use; choose a new or empty folder")
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{out.name}-", dir=out.parent) as scratch:
        (folder := Path(scratch) / out.name).mkdir()
        yield folder
        (folder / SETTINGS_FILE).write_text(yaml.safe_dump({"screen": {"model_dir": str(out)}}))
        folder.replace(out)


def write_host(folder: Path, host: Stages, imported: Imported) -> None:
    write_model_file(imported, folder / IMPORTED_FILE)
    # The bundled voice encoder is found without a copy.
    own_voice = (VOICE_FILE, VOICE_NETWORK_FILE) if host.settings.screen.model_dir else ()
    _copy(host.model_dir, folder, NETWORK_FILE, REFERENCE_FILE, *own_voice)
    if imported.role == "confirm":  # the tools were fitted to the host's scores, which only this role keeps
        tools_dir, tools = load_tools(host.model_dir, host.manifest)
        _copy(tools_dir, folder, SCENE_FILE, *([FRAMES_FILE] if tools.frame_model else []))
        write_model_file(tools.model_copy(update={"detector": imported.detector}), folder / TOOLS_FILE)
    # The embedding is still the host's, so the exemplars need not pass through the imported network.
    entries = [
        entry.model_copy(update={"encoding": entry.encoding.model_copy(update={"encoder": imported.detector})})
        for entry in BankFolder(host.model_dir).entries()
        if entry.encoding and entry.encoding.encoder == imported.host
    ]
    if entries:
        BankFolder(folder).put(*entries)


def _copy(source: Path, target: Path, *names: str) -> None:
    for name in names:
        if (source / name).exists():
            shutil.copyfile(source / name, target / name)
