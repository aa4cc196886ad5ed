"""What every page says when the monitor itself is unwell, so that an outage never looks calm."""

from collections import Counter
from typing import Literal, TypedDict

from earwitness.console.state import ConsoleState
from earwitness_core.nats.capacity import NO_ROOM_NOTE, lacks_room

_WITHOUT_ROLE = {
    "screen": "No screen worker is running, so no audio is being analysed.",
    "track": "No track worker is running, so no alerts are being raised.",
    "investigate": "No investigate worker is running, so suspicions cannot be confirmed.",
}


class Notice(TypedDict):
    level: Literal["error", "warning", "info"]
    text: str


def notices(console: ConsoleState, now: float) -> list[Notice]:
    if fault := console.server_fault():
        return [Notice(level="error", text=f"No audio is being analysed: {fault}.")]
    if not console.client.is_connected:
        return [Notice(level="error", text="NATS is unreachable, so no alerts can arrive. Reconnecting.")]
    errors, warnings, infos = [], [], []
    if lacks_room(console.client):
        errors.append(f"Audio cannot be stored or analysed: {NO_ROOM_NOTE}.")
    if console.failure:
        errors.append(f"The console cannot follow NATS ({console.failure}), so what it shows may be out of date.")
    elif not console.loaded.is_set():
        infos.append("Reading the stored incidents. History is incomplete until that ends; new alerts show at once.")
    elif not console.calls_loaded.is_set():
        infos.append("Reading the stored calls. Calls and Report are incomplete until that ends.")
    if console.workers is not None:
        present = {worker.role for worker in console.workers}
        missing = [text for role, text in _WITHOUT_ROLE.items() if role not in present]
        errors += missing if present else ["No worker is running, so no audio is being analysed."]
        if (kept := min((worker.kept_share for worker in console.workers), default=1)) < 1:
            errors.append(f"Screening is overloaded, and analyses only {kept:.0%} of the audio. Add screen workers.")
    statuses = Counter(status for status, _ in console.wall.statuses(now))
    if count := statuses["stalled"]:
        errors.append(f"{_streams(count)} stalled: no audio is arriving, or none is being scored.")
    if count := statuses["dead_air"]:
        errors.append(f"{_streams(count)} dead air: only silence or a tone is arriving.")
    if count := statuses["skipping"]:
        warnings.append(f"{_streams(count)} audio that was not fully analysed in the last half minute.")
    if count := statuses["lagging"]:
        warnings.append(f"{_streams(count)} fallen more than {console.settings.console.stall_after_s:g} s behind.")
    for name, health in console.vitals.destinations.items():
        if health.failure:
            then = "until a test of it is accepted" if health.is_gone else "and retried"
            warnings.append(f"The destination {name} is failing: {health.failure}. Its posts are kept {then}.")
    if orphaned := [rule.name for rule in console.history.rules.values() if rule.rule_id in console.orphaned_rules]:
        infos.append(f"A mute rule has lost its exemplar, and mutes nothing new: {', '.join(orphaned[:3])}. See Mutes.")
    if console.vitals.drift.is_drifting(now):
        minutes = console.settings.console.drift_minutes
        warnings.append(
            f"{console.vitals.drift.rate(now):.0%} of the last {minutes} minutes' audio is "
            "of a kind that the detector often misjudges, so scores are less reliable. Run 'earwitness adapt' on "
            "recordings from this site."
        )
    return [
        *(Notice(level="error", text=text) for text in errors),
        *(Notice(level="warning", text=text) for text in warnings),
        *(Notice(level="info", text=text) for text in infos),
    ]


def _streams(count: int) -> str:
    return "1 stream has" if count == 1 else f"{count} streams have"
