"""Tells whether two ways of writing a caller mean the same one. In doubt, they do not."""

import re
import unicodedata
from contextlib import suppress
from functools import lru_cache, partial
from urllib.parse import unquote

import phonenumbers

from earwitness_core.errors import InputError

_NUMBER = re.compile(r"\(?(\+?)(\W*\d[\d\s()./\u2010-\u2015\u2212-]*?)(?:\s*(?:x|ext\.?|;ext=)\s*(\d+))?(?:;.*)?", re.I)
_WITHHELD = ("anonymous", "restricted", "unavailable", "unknown", "private")
_SUBSCRIBER_DIGITS = 7
"""A shorter number is an extension, which means someone else on another exchange."""


class Caller:
    """The one that a user asked for. It notes the others that it was shown and that might be the same."""

    def __init__(self, typed: str, region: str | None) -> None:
        self._canonical = canonical(typed, region)
        self._read = lru_cache(4096)(partial(canonical, region=region))  # each call names its caller many times
        if self._canonical is None:
            raise InputError("a caller is a telephone number, such as +44 1632 960001, or a SIP address")
        self._tail = _tail(self._canonical)
        self.similar: set[str] = set()

    def is_among(self, callers: list[str]) -> bool:
        for text in callers:
            if (other := self._read(text)) == self._canonical:
                return True
            if other and self._tail and _tail(other) == self._tail:
                self.similar.add(other)
        return False


def canonical(text: str, region: str | None) -> str | None:
    """E.164 where the country is known, or else the digits or the SIP address. None if it names nobody."""
    # Numbers copied from a phone come with marks of writing direction.
    text = "".join(one for one in unicodedata.normalize("NFKC", text) if unicodedata.category(one) != "Cf")
    if in_brackets := re.search(r"<([^<>]*)>", text):
        text = in_brackets[1]
    user, _, host = re.sub(r"(?i)^(sips?|tel):", "", unquote(text.strip())).partition("@")
    host = host.partition(";")[0].lower()
    if not (number := _NUMBER.fullmatch(user.strip())) or "*" in user:
        return f"{user}@{host}" if user and host and user.lower() not in _WITHHELD else None
    plus, digits = number[1], phonenumbers.normalize_digits_only(number[2])
    extension = f"x{number[3]}" if number[3] else ""
    if not digits.strip("0"):
        return None
    if not plus and not region and digits.startswith("00"):
        plus, digits = "+", digits[2:]
    with suppress(phonenumbers.NumberParseException):
        parsed = phonenumbers.parse(plus + digits, region)
        if phonenumbers.is_possible_number_with_reason(parsed) == phonenumbers.ValidationResult.IS_POSSIBLE:
            return phonenumbers.format_number(parsed, phonenumbers.PhoneNumberFormat.E164) + extension
    return plus + digits + extension + (f"@{host}" if host and len(digits) < _SUBSCRIBER_DIGITS else "")


def _tail(caller: str) -> str:
    digits = re.match(r"\+?(\d*)", caller)
    return digits[1][-_SUBSCRIBER_DIGITS:] if digits else ""
