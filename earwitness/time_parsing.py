"""Moments as people type them."""

import re
from datetime import UTC, datetime, timedelta

_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def parse_moment(text: str) -> datetime:
    """An age such as `90s`, `15m`, `2h` or `7d`, or an ISO 8601 time, which is local unless it has an offset."""
    text = text.strip()
    try:
        if age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])", text.lower()):
            return datetime.now(UTC) - timedelta(seconds=float(age[1]) * _UNITS_S[age[2]])
        # A plus sign that was not escaped in a URL arrives as a space.
        return datetime.fromisoformat(re.sub(r"(T[\d:.]+) (\d\d:?\d\d)$", r"\1+\2", text.upper())).astimezone(UTC)
    except (ValueError, OverflowError) as error:
        raise ValueError("expected a time such as 2027-01-31T09:00:00Z, or an age such as 15m, 2h or 7d") from error
