"""What a classifier's label names say of its columns."""

import re

from earwitness_core.errors import ModelError
from workers.models.files import Json

_REAL = re.compile(r"(bona[ _-]?fide|real|genuine|human|authentic|original)([ _-]?(voice|audio|speech))?", re.I)


def real_column(config: Json, real_label: str | None) -> int | None:
    """None if the names do not say. With one or two columns, the calibration audio will."""
    names = {int(column): str(name) for column, name in (config.get("id2label") or {}).items()}
    wanted = re.compile(re.escape(real_label), re.I) if real_label else _REAL
    columns = [column for column, name in names.items() if wanted.fullmatch(name)]
    if len(columns) == 1:
        return columns[0]
    if real_label or len(names) > 2:
        listed = ", ".join(list(names.values())[:12]) or "not stated"
        raise ModelError(f"the model's labels are {listed}; name the one for real speech with --real-label")
    return None
