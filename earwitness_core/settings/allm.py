"""Settings of the audio language model."""

from earwitness_core.settings.section import Section


class AllmSettings(Section):
    pass
