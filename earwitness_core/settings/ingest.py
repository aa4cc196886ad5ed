"""Settings of the sources."""

from earwitness_core.settings.section import Section
from earwitness_core.vocabulary import ChannelMode


class AudioSettings(Section):
    channels: ChannelMode = "auto"


class IngestSettings(Section):
    pass
