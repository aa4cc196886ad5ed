"""A third party's detector that judges escalated audio: one declared in the settings, or one imported to confirm."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from earwitness_core.audio import Samples, seconds
from earwitness_core.errors import ModelError
from earwitness_core.settings import OutsideExpertSettings
from earwitness_core.vocabulary import BANDS, Band, Content, Device
from workers.models import gate
from workers.models.calibration import Line, saturation
from workers.models.hub import find_graph
from workers.models.outside_network import OutsideNetwork, pieces_of

_MAX_WINDOWS = 4


class OutsideExpert:
    def __init__(
        self,
        network: OutsideNetwork,
        lines: Mapping[Band, Line],
        half_weight_s: float = 0,
        contents: Sequence[Content] = ("speech",),
    ) -> None:
        self._network, self._lines, self._half_weight_s = network, lines, half_weight_s
        self.name, self.contents = network.name, contents

    @classmethod
    def declared(cls, settings: OutsideExpertSettings, threads: int, device: Device = "cpu") -> Self:
        path = find_graph(settings.model, settings.file, settings.revision, "investigate.expert.file")
        name = Path(settings.model).name if Path(settings.model).exists() else settings.model
        lines = dict.fromkeys(BANDS, Line(slope=settings.slope, bias=settings.bias))
        return cls(OutsideNetwork(path, name, settings, threads, device), lines, contents=settings.contents)

    def check_polarity(self, real: Samples, fake: Samples) -> None:
        """A swapped output would clear fakes and accuse real callers, so it stops start-up."""
        on_real, on_fake = self.log_odds(real), self.log_odds(fake)
        if on_fake <= on_real and "speech" in self.contents:
            raise ModelError(
                f"{self.name} rates the bundled real sample ({on_real:.1f}) as no less fake than the synthetic one "
                f"({on_fake:.1f}); check investigate.expert.positive and the pre-processing"
            )

    def log_odds(self, audio: Samples) -> float:
        """The mean over windows spread evenly across the audio. Audio shorter than one window is repeated."""
        length = self._network.signature.input_samples
        windows = pieces_of(np.resize(audio, max(len(audio), length)), length, _MAX_WINDOWS)
        lines = [self._lines[BANDS[narrow]] for narrow in gate.inspect(windows)[1].tolist()]
        llrs = self._network.logits(windows) * [line.slope for line in lines] + [line.bias for line in lines]
        return float(llrs.mean()) * saturation(seconds(len(audio)) or 1, self._half_weight_s)
