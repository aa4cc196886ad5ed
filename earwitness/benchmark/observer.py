"""Listens on NATS to what becomes of the calls."""

import time
from array import array
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from nats.aio.client import Client
from nats.aio.msg import Msg

from earwitness.benchmark.callers import Call
from earwitness_core.audio import SAMPLE_RATE
from earwitness_core.messages import Escalation, Investigation, Score
from earwitness_core.nats import subjects
from earwitness_core.results import Alert, StreamEvent


class Reasons(NamedTuple):
    """What the tracker gave as the cause of each gap, and of each missed investigation."""

    gaps: Counter[str]
    missed: Counter[str]


class Observer:
    def __init__(self, calls: Sequence[Call]) -> None:
        self._calls = {call.stream_id: call for call in calls}
        self._asked_at: dict[str, float] = {}
        self.score_latencies_s, self.investigation_latencies_s = array("f"), array("f")
        self.investigations, self.reasons = 0, Reasons(Counter(), Counter())
        self.confirmed: set[str] = set()
        self.accounts: dict[str, tuple[float, float]] = {}
        """The seconds analysed and not analysed of each call that has ended."""

    async def listen(self, client: Client) -> None:
        for subject, callback in (
            (subjects.tracking(kind="score"), self._on_score),
            (subjects.escalations(), self._on_escalation),
            (subjects.tracking(kind="investigation"), self._on_investigation),
            (subjects.alerts(), self._on_alert),
            (subjects.events(), self._on_event),
        ):
            await client.subscribe(subject, cb=callback)
        await client.flush()

    async def _on_score(self, message: Msg) -> None:
        score = Score.decode(message.data)
        if score.kind in ("judged", "no_signal"):
            spoken_at = self._calls[score.leg.stream_id].began_at + score.end_sample / SAMPLE_RATE
            self.score_latencies_s.append(time.monotonic() - spoken_at)

    async def _on_escalation(self, message: Msg) -> None:
        if (escalation := Escalation.decode(message.data)).reason == "suspicious":
            self._asked_at[escalation.escalation_id] = time.monotonic()

    async def _on_investigation(self, message: Msg) -> None:
        answer = Investigation.decode(message.data)
        self.investigations += not answer.failure
        if (asked_at := self._asked_at.pop(answer.escalation_id, None)) and not answer.failure:
            self.investigation_latencies_s.append(time.monotonic() - asked_at)

    async def _on_alert(self, message: Msg) -> None:
        if (alert := Alert.model_validate_json(message.data)).state == "confirmed":
            self.confirmed.add(alert.stream_id)

    async def _on_event(self, message: Msg) -> None:
        event = StreamEvent.model_validate_json(message.data)
        if event.event == "gap":
            self.reasons.gaps[event.note] += 1
        elif event.event == "not_investigated":
            self.reasons.missed[event.note] += 1
        elif event.event == "end":
            self.accounts[event.stream_id] = event.analysed_s, event.not_analysed_s
