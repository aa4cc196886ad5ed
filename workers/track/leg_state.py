"""All that the tracker knows of one leg. It can be stored and resumed."""

from pydantic import BaseModel

from earwitness_core.audio import seconds
from earwitness_core.messages import Investigation, Leg
from earwitness_core.vocabulary import VOICES
from workers.models.calibration import Calibration
from workers.track.incident import Incident, Pending
from workers.track.runs import Evidence, Layer
from workers.track.verdict import Heard, Standing, Tally


class LegState(BaseModel):
    leg: Leg
    next_sample: int = 0
    not_analysed_samples: int = 0
    ended: bool = False
    cut_short: bool = False
    layers: dict[Layer, Evidence] = {}
    tallies: dict[Layer, Tally] = {}
    incidents: list[Incident] = []
    """Those that are open or await an answer."""
    strongest_past: Standing | None = None
    pending: dict[str, tuple[Pending, int]] = {}
    """By escalation id, each with the sample it reaches to."""
    unfamiliar_run: int = 0
    escalation_tokens: float | None = None
    suspicious_until: int = 0
    is_layered: bool = False
    """Whether some clip held more than one content."""
    survey: Investigation | None = None

    @property
    def is_settled(self) -> bool:
        return not self.incidents and not self.pending

    @property
    def is_whole(self) -> bool:
        """Whether the tallies speak for all of the leg. A checkpoint may be older than they are."""
        tallied_s = seconds(sum(sum(tally.samples.values()) for tally in self.tallies.values()))
        judged_s = sum(evidence.judged_s for evidence in self.layers.values())
        failed = self.survey is not None and bool(self.survey.failure)
        return not (self.not_analysed_samples or self.cut_short or failed) and tallied_s > judged_s - 0.5

    def heard(self, calibration: Calibration) -> list[Heard]:
        """Each component, if a survey found that the recording has several; otherwise each layer."""
        if self.survey is None or self.survey.failure or len(self.survey.findings) < 2:
            return [tally.finding(self.leg.channel, calibration) for tally in self.tallies.values()]
        return [
            Heard(one, (one.end_s - one.start_s) * (one.content in VOICES or one.stem == "mixture"))
            for one in self.survey.findings
        ]
