"""Settings of the console, the HTTP API and webhooks."""

from earwitness_core.settings.section import Section


class ConsoleSettings(Section):
    pass
