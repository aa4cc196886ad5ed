"""Other projects' impulse responses, weights and libraries. None is distributed with Earwitness."""

import ctypes
import ctypes.util
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from earwitness.training.corpus.sources import PublicSource, open_repository
from earwitness_core.errors import InputError


class Asset(NamedTuple):
    repository: str
    commit: str
    licence: str
    files: tuple[str, ...] = ()
    audio: str = ""
    """A pattern for the audio files to take as well."""


RESPONSES = Asset(
    "idiap/acoustic-simulator",
    "492586d78c43ecd35c3e642a431fad123416f492",
    "GPL-3.0",
    audio=r"^impulse-responses-original/(devices|spaces/(small|medium))/.*\.wav$",
)
GTCRN = Asset(
    "Xiaobin-Rong/gtcrn", "3862c44808dca492ea5a8a145d2dc2a1028d08c8", "MIT", ("stream/onnx_models/gtcrn_simple.onnx",)
)
UL_UNAS = Asset(
    "Xiaobin-Rong/ul-unas",
    "00f7c700da43d38347f30a6ccebd86fcbc798e07",
    "MIT",
    ("ulunas_onnx/onnx_models/ulunas_stream_simple.onnx",),
)
DTLN = Asset(
    "breizhn/DTLN",
    "1de1f15a8b5b7e1c44905618ff2ef70ca8277fbc",
    "MIT",
    ("pretrained_model/model_1.onnx", "pretrained_model/model_2.onnx"),
)
LYRA = Asset(
    "google/lyra",
    "47698dadf0010abff6a848e02642f55f806d4842",
    "Apache-2.0",
    tuple(f"lyra/model_coeffs/{name}.tflite" for name in ("soundstream_encoder", "quantizer", "lyragan")),
)

_DEBIAN_PACKAGES = {
    "opencore-amrnb": "libopencore-amrnb0",
    "opencore-amrwb": "libopencore-amrwb0",
    "vo-amrwbenc": "libvo-amrwbenc0",
    "bcg729": "libbcg729-0",
    "speexdsp": "libspeexdsp1",
}


@dataclass(frozen=True)
class Assets:
    folder: Path
    clones: Path | None = None

    def files(self, asset: Asset) -> list[Path]:
        """Copied out of the repository on first use: its named files in order, or its audio."""
        folder = self.folder / asset.commit
        if not folder.exists():
            self._copy(asset, folder.with_suffix(".partial"))
            folder.with_suffix(".partial").rename(folder)
        return [folder / name for name in asset.files] or sorted(path for path in folder.rglob("*") if path.is_file())

    def _copy(self, asset: Asset, folder: Path) -> None:
        source = PublicSource.model_validate(
            {
                "source": asset.repository,
                "commit": asset.commit,
                "split": "train",
                "licence": asset.licence,
                "rules": [],
            }
        )
        with open_repository(source, self.clones) as repository:
            for name in asset.files or filter(re.compile(asset.audio).search, repository.blobs()):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(repository.read(f"{asset.commit}:{name}"))


@cache
def library(name: str) -> ctypes.CDLL:
    if not (found := ctypes.util.find_library(name)):
        raise InputError(f"the call chain needs lib{name}; on Debian, install {_DEBIAN_PACKAGES[name]}")
    return ctypes.CDLL(found)


def check_libraries() -> None:
    for name in _DEBIAN_PACKAGES:
        library(name)


def new_state(constructor: Any, *arguments: int) -> ctypes.c_void_p:
    """Calls a C function that returns a pointer, which ctypes would otherwise cut to an int."""
    constructor.restype = ctypes.c_void_p
    return ctypes.c_void_p(constructor(*arguments))
