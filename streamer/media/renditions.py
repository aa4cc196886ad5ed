"""Cuts an HLS master playlist down to one copy of each audio track, since FFmpeg fetches all that it lists."""

import re

_ATTRIBUTE = re.compile(r'([A-Z0-9-]{1,64})=("[^"]*"|[^,]*)')
_AUDIO_CODECS = ("mp4a", "ac-3", "ec-3", "opus", "flac", "alac", "mp3")

_Attributes = dict[str, str]


def audio_only(playlist: str) -> str:
    """It prefers audio that comes without video, and otherwise the smallest picture. A media playlist is unchanged."""
    variants, groups = _parse(playlist)
    if not variants:
        return playlist
    apart = {name for name, renditions in groups.items() if all("URI" in one for one in renditions)}

    def cost(variant: _Attributes) -> tuple[bool, int, float]:
        codecs = [codec.strip() for codec in variant.get("CODECS", "").strip('"').lower().split(",") if codec]
        audio = [codec for codec in codecs if codec.startswith(_AUDIO_CODECS)]
        tracks, bandwidth = len(groups.get(variant.get("AUDIO"), [])), variant.get("BANDWIDTH", "")
        is_mute = bool(codecs and not audio and not tracks)
        has_no_video = variant.get("AUDIO") in apart or (audio and audio == codecs)
        return is_mute, -max(1, tracks), 0 if has_no_video else float(bandwidth if bandwidth.isdecimal() else "inf")

    variant, link = min(variants, key=lambda one: cost(one[0]))
    renditions = groups.get(variant.get("AUDIO"), [])
    if variant.get("AUDIO") in apart:  # the first rendition takes the video's place
        link = renditions[0].pop("URI").strip('"')
    lines = ["#EXTM3U", f"#EXT-X-STREAM-INF:BANDWIDTH=1,AUDIO={variant.get('AUDIO', 'none')}", link]
    lines += ["#EXT-X-MEDIA:" + ",".join(f"{name}={value}" for name, value in one.items()) for one in renditions]
    return "\n".join([*lines, ""])


def _parse(playlist: str) -> tuple[list[tuple[_Attributes, str]], dict[str | None, list[_Attributes]]]:
    """The variants with their links, and the audio renditions by group."""
    variants, announced = [], None
    groups: dict[str | None, list[_Attributes]] = {}
    for line in playlist.splitlines():
        if line.startswith("#EXT-X-STREAM-INF:"):
            announced = _attributes(line)
        elif line.startswith("#EXT-X-MEDIA:") and (rendition := _attributes(line)).get("TYPE") == "AUDIO":
            groups.setdefault(rendition.get("GROUP-ID", ""), []).append(rendition)
        elif announced is not None and line.strip() and not line.startswith("#"):
            variants.append((announced, line.strip()))
            announced = None
    return variants, groups


def _attributes(line: str) -> _Attributes:
    """Values keep their quotes."""
    return dict(_ATTRIBUTE.findall(line))
