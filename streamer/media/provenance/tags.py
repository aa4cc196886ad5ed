"""Which tags declare a file generated. A name alone is no declaration: "suno" is Hindi for "listen"."""

import html
import re
from collections.abc import Iterator

from earwitness_core.provenance import Declaration

_GENERATORS = (
    *("Suno", "Udio", "ElevenLabs", "Stable Audio", "MusicGen", "Riffusion", "Mureka"),
    *("Mubert", "Soundraw", "Boomy", "AIVA", "ACE-Step"),
)
_BY_LETTERS = {re.sub(r"\W", "", name).lower(): name for name in _GENERATORS}
_NAME = "(?P<name>" + "|".join(re.sub(r"\W", "[ _-]?", name) for name in _GENERATORS) + ")"
_PRODUCT = _NAME + r"(?:\.com|\.ai|\.io|,? inc\.?| ai| studio| music)?(?:[ /_-]?\(?v?\d[\w.+-]{0,20}\)?)?"
_TOOL = re.compile(_PRODUCT, re.I | re.A)
# By itself, "made by" may credit a person.
_MADE = r"(?:(?:made|created) (?:with|using)|generated (?:with|using|by)|made by(?= \w+; created=))"
_CREDIT = re.compile(rf"(?:^|[.;|] ){_MADE} {_PRODUCT}(?= ?(?:[;,.|(!]|\r?$))", re.I | re.M | re.A)
_SONG_LINK = re.compile(r"https?://(?:\w+\.)?(?P<name>suno|udio)\.(?:com|ai)/(?:songs?|s)/\S+", re.I | re.A)
_AIGC_LABEL = re.compile(r"""\bLabel["']? ?: ?["']?(?:[123]|AIGC)\b""", re.I)
_AIGC_PRODUCER = re.compile(r"""\bContentProducer["']? ?: ?["']([^"']+)""", re.I)
_GENERATED_TYPE = re.compile(r"(?:composited?With)?trainedAlgorithmic(?:Media|Data)|compositeSynthetic", re.I)
# Those are tried first, since in a manifest's raw bytes the next item follows with nothing between.
_SOURCE_TYPE = re.compile(rf"/digitalsourcetype/({_GENERATED_TYPE.pattern}|[a-z]+)", re.I)
_XMP_PROPERTY = re.compile(
    r"[<\s]\w{1,20}:(AIGC|DigitalSourceType|CreatorTool|provenance)(?: rdf:resource)?"
    r"""(?:="([^"]*)|='([^']*)|>([^<]*))"""
)

_TOOL_FIELDS = ("encoder", "encodedby", "originator", "software", "generator", "tool", "creatortool", "productname")
_COMMENT_FIELDS = ("comment", "description")
_LINK_FIELDS = ("woas", "woaf", "purl", "url", "source", "wwwaudiosource", "wwwaudiofile")
_UDIO_DOWNLOAD = ("artist", "Udio")
"""Besides the title, this is all that its MP3s say."""
_LONGEST_TAG = 8192


def declaration_in(field: str, value: str) -> Declaration | None:
    key, value = re.sub(r"[^a-z]", "", field.lower()), value[:_LONGEST_TAG].strip()
    is_comment, generator = key.startswith(_COMMENT_FIELDS), None
    if key in _TOOL_FIELDS:
        generator = generator_named(value) or _generator(_CREDIT.search(value))
    elif is_comment or key in _LINK_FIELDS:
        generator = _generator(_CREDIT.search(value) or _SONG_LINK.fullmatch(value))
    elif (key, value) == _UDIO_DOWNLOAD:
        generator = value
    producer = _AIGC_PRODUCER.search(value)
    if generator or _is_flag(key, value):
        return Declaration(kind="tag", field=field, value=value, generator=generator)
    if (key == "aigc" or (is_comment and producer)) and _AIGC_LABEL.search(value):
        return Declaration(kind="tag", field=field, value=value, generator=producer[1] if producer else None)
    return None


def generator_named(tool: str) -> str | None:
    return _generator(_TOOL.fullmatch(tool.strip()))


def source_types_in(text: str) -> list[str]:
    return _SOURCE_TYPE.findall(text)


def means_generated(source_type: str) -> bool:
    return bool(_GENERATED_TYPE.fullmatch(source_type))


def xmp_tags(packet: str) -> Iterator[tuple[str, str]]:
    for name, *values in _XMP_PROPERTY.findall(packet):
        yield name, html.unescape("".join(values))


def _is_flag(key: str, value: str) -> bool:
    if key == "digitalsourcetype":
        return means_generated(value.rpartition("/")[2])
    return key in ("aigc", "aigenerated") and value.lower() in ("1", "true", "yes")


def _generator(match: re.Match[str] | None) -> str | None:
    return _BY_LETTERS[re.sub(r"[ _-]", "", match["name"]).lower()] if match else None
