"""Telephony files with no header, whose codec and rate follow from the extension that sox or Asterisk gives them."""

from pathlib import PurePath
from typing import NamedTuple


class Headerless(NamedTuple):
    format: str
    options: dict[str, str]
    codec: str | None = None
    """If FFmpeg has no format for it, and `format` only cuts the file into packets."""


def _pcm(demuxer: str, rate: int = 8000) -> Headerless:
    return Headerless(demuxer, {"sample_rate": str(rate)})


_SLIN_RATES = {12: 12_000, 16: 16_000, 24: 24_000, 32: 32_000, 44: 44_100, 48: 48_000, 96: 96_000, 192: 192_000}
_KINDS = {
    "ul ulaw ulw mu mulaw": _pcm("mulaw"),
    "al alaw alw": _pcm("alaw"),
    "sln slin sw s16": _pcm("s16le"),
    **{f"sln{name} slin{name}": _pcm("s16le", rate) for name, rate in _SLIN_RATES.items()},
    "sb s8": _pcm("s8"),
    "ub u8": _pcm("u8"),
    "uw u16": _pcm("u16le"),
    "s24": _pcm("s24le"),
    "s32": _pcm("s32le"),
    "f32": _pcm("f32le"),
    "f64": _pcm("f64le"),
    "vox": _pcm("u8")._replace(codec="adpcm_ima_oki"),
    "gsm": Headerless("gsm", {}),
    "g722": Headerless("g722", {}),
    "g723": Headerless("g723_1", {}),
    "g729": Headerless("g729", {}),
    **{f"g726-{8 * bits}": Headerless("g726le", {"code_size": str(bits)}) for bits in (2, 3, 4, 5)},
}
HEADERLESS = {f".{suffix}": kind for suffixes, kind in _KINDS.items() for suffix in suffixes.split()}

AMBIGUOUS_SUFFIXES = (".pcm", ".raw")
"""Every tool means something else by these, and a wrong guess would be judged as noise."""
AMBIGUOUS_NOTE = "it has no header, so its extension must name its codec and rate, as .ulaw, .alaw, .sln and .sln16 do"


def suffix_of(name: str) -> str:
    return PurePath(name).suffix.lower()
