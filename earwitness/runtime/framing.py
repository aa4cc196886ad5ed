"""How much context a source gives its clips."""

from earwitness_core.audio import Framing
from earwitness_core.settings import Settings
from workers.models.manifest import load_manifest


def source_framing(settings: Settings) -> Framing:
    """A source may share the workers' settings but not their disk. If it then sends too little, they say so."""
    folder = settings.screen.model_dir
    return load_manifest(folder if folder and folder.is_dir() else None).framing
