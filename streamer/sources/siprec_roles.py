"""Which of a recorded call's audio lines is the caller's."""

from typing import NamedTuple

from streamer.sources.siprec_metadata import Recording


class Roles(NamedTuple):
    caller: int | None
    """The position of the caller's line, or the best guess at it."""
    agents: set[int]
    """The lines that are known not to carry the caller. Only these may go unwatched."""
    metadata: dict[str, str | None]


def assign_roles(labels: dict[int, str], recording: Recording, caller_stream: int | None) -> Roles:
    """`labels` holds each audio line's label by its position. `caller_stream` counts those lines from 1."""
    lines, caller = list(labels), recording.caller
    speakers = {line: recording.speakers_on(label) for line, label in labels.items()}
    stated = [line for line in lines if caller and caller.id in [party.id for party in speakers[line]]]
    configured = lines[caller_stream - 1 : caller_stream] if caller_stream else []
    callers = stated + configured
    # Among more than two lines, one with no named speaker may be the caller's after a transfer.
    agents = {line for line in lines if callers and line not in callers and (speakers[line] or len(lines) == 2)}
    line = next(iter(callers or lines), None)
    caller = caller or next(iter([*(speakers[line] if line is not None else ()), *recording.parties]), None)
    callee = next((party for party in recording.parties if caller and party.id != caller.id), None)
    metadata = {"recorded_call_id": recording.call_id, "roles": None if callers else "assumed"}
    metadata |= {"caller": caller.address if caller else None, "callee": callee.address if callee else None}
    return Roles(line, agents, metadata)
