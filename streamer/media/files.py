"""Finds the audio in folders."""

from pathlib import Path

_SUFFIXES = """
.3gp .aac .ac3 .aif .aifc .aiff .amr .ape .asf .au .avi .caf .eac3 .flac .flv .g722 .gsm .m2ts .m4a .m4b .m4v
.mka .mkv .mov .mp2 .mp3 .mp4 .mpeg .mpg .mpga .mxf .oga .ogg .ogv .opus .sph .spx .ts .w64 .wav .wave .weba
.webm .wma .wmv .wv
"""
AUDIO_SUFFIXES = frozenset(_SUFFIXES.split())


def audio_files(folder: Path) -> list[Path]:
    """Sorted, at any depth, without hidden files such as the `._name.wav` that macOS leaves on shared drives."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in AUDIO_SUFFIXES and not path.name.startswith(".") and not path.is_dir()
    )
