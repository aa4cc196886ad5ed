"""Finds the audio in folders."""

import os
from pathlib import Path
from typing import NamedTuple

from streamer.media.headerless import HEADERLESS

_SUFFIXES = """
.3g2 .3ga .3gp .aac .ac3 .adts .aif .aifc .aiff .amr .ape .asf .au .avi .awb .bw64 .bwf .caf .dsf .dss .dts .eac3
.ec3 .f4a .f4v .flac .flv .gxf .m2t .m2ts .m4a .m4b .m4r .m4v .mka .mkv .mov .mp1 .mp2 .mp3 .mp4 .mpa .mpeg .mpg
.mpga .mts .mxf .nist .oga .ogg .ogv .opus .qcp .ra .rf64 .rm .snd .sph .spx .tak .ts .tta .vob .voc .w64 .wav
.wav16 .wav49 .wave .weba .webm .wma .wmv .wv
"""
CONTAINER_SUFFIXES = frozenset(_SUFFIXES.split())
AUDIO_SUFFIXES = CONTAINER_SUFFIXES.union(HEADERLESS)
SKIPPED_NOTE = "hidden, a link to a folder, or without an audio or video extension"


class Listing(NamedTuple):
    audio: list[Path]
    skipped: list[Path]
    unreadable: dict[Path, str]
    """Folders, with the cause."""


def list_folder(folder: Path) -> Listing:
    """Sorted, at any depth. The `._name.wav` and `.DS_Store` that macOS leaves on shared drives are left out."""
    listing = Listing([], [], {})

    def note(error: OSError) -> None:
        listing.unreadable[Path(error.filename)] = str(error.strerror)

    for parent, folders, names in os.walk(folder, onerror=note):
        listing.skipped.extend(path for name in folders if (path := Path(parent, name)).is_symlink())
        for path in (Path(parent, name) for name in names if not name.startswith(("._", ".DS_Store"))):
            is_audio = path.suffix.lower() in AUDIO_SUFFIXES and not path.name.startswith(".")
            (listing.audio if is_audio else listing.skipped).append(path)
    listing.audio.sort()
    listing.skipped.sort()
    return listing


def audio_files(folder: Path) -> list[Path]:
    return list_folder(folder).audio
