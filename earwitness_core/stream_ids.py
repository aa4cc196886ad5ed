"""The one rule by which a call id or a file name becomes a stream id."""

import re
import unicodedata

from earwitness_core.messages import NAME_PATTERN, digest

_MAX_ID, _MAX_READABLE = 128, 64
_OTHERS = re.compile(r"[^A-Za-z0-9_-]+")


def stream_name(text: str) -> str:
    """A stream id maps to itself, so whatever takes an id can take the name instead."""
    if re.fullmatch(NAME_PATTERN, text):
        return text
    text = unicodedata.normalize("NFC", text)  # macOS stores file names decomposed
    if text.isascii() and re.search("[A-Za-z0-9]", text):
        name = _OTHERS.sub("-", text)
        return name if len(name) <= _MAX_ID else f"{name[: _MAX_ID - 21]}-{digest(ascii(text))}"
    # An id cannot hold what tells this name from others, so a digest does.
    unaccented = "".join(one for one in unicodedata.normalize("NFKD", text) if not unicodedata.combining(one))
    readable = _OTHERS.sub("-", unaccented)[:_MAX_READABLE].strip("-")
    return f"{readable or 'stream'}-{digest(ascii(text))}"
