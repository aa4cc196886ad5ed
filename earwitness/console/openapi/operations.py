"""Every operation of the HTTP API. A test holds this list against the routes, and real answers against its types."""

from typing import Any, NamedTuple

from earwitness.console.call_records import CallRecord
from earwitness.console.destinations.service import DestinationReport
from earwitness.console.erase import Erasure, ErasureRequest
from earwitness.console.mutes import MuteRequest
from earwitness.console.openapi.answers import (
    BoundaryAnswer,
    Connection,
    Healthy,
    Incident,
    ListedMuteRule,
    PauseAnswer,
    ReviewedExemplar,
)
from earwitness.console.reviews import Review, ReviewEntry
from earwitness.console.web.destinations import DestinationTest
from earwitness.console.web.reviewing import NoteRequest, ReviewRequest
from earwitness.console.web.verdicts import BadgeLink
from earwitness.console.web.voices import EnrolRequest
from earwitness.enrolling import ListedVoice
from earwitness.reports.periods import PeriodReport
from earwitness_core.results import ProgrammeEvent, ScanResult
from earwitness_core.statuses import StreamStatus
from streamer.clipping.cues import Boundary

Body = Any
"""The type of a JSON body, the media type of any other, or a tuple of these to choose from."""

_OBJECT, _HTML, _CSV, _WAV, _SDP = dict[str, Any], "text/html", "text/csv", "audio/wav", "application/sdp"
_INCIDENT, _STREAM = "/api/incidents/{incident_id}", "/api/streams/{stream_id}"
_WHIP_SESSION = "/ingest/whip/sessions/{session}"

CONSOLE_TOKEN, VERDICT_TOKEN, BADGE_KEY, INGEST_TOKEN = "consoleToken", "verdictToken", "badgeKey", "ingestToken"
OWN_PAGES = "The console's own pages"


class Operation(NamedTuple):
    name: str
    request: str
    """The method, and the path as its route spells it."""
    summary: str
    answers: Body = None
    takes: Body = None
    statuses: tuple[int, ...] = (200,)
    credentials: tuple[str, ...] = (CONSOLE_TOKEN,)


def _removal(name: str, path: str, summary: str) -> Operation:
    return Operation(name, f"DELETE {path}", summary, statuses=(204,))


def _ingest(
    name: str, request: str, summary: str, statuses: tuple[int, ...], answers: Body = None, takes: Body = None
) -> Operation:
    return Operation(name, request, summary, answers, takes, statuses, (INGEST_TOKEN,))


OPERATIONS: dict[str, list[Operation]] = {
    "Streams": [
        Operation(
            "getStreamStatus",
            f"GET {_STREAM}",
            "The live verdict on one call, by its stream id or its own. 404 if it is unknown",
            StreamStatus,
            credentials=(CONSOLE_TOKEN, VERDICT_TOKEN, BADGE_KEY),
        ),
        Operation(
            "createBadgeLink",
            f"POST {_STREAM}/badge",
            "A link to a badge that shows this call's verdict",
            BadgeLink,
            credentials=(CONSOLE_TOKEN, VERDICT_TOKEN),
        ),
        Operation("getBadge", "GET /badge/{stream_id}", "The badge's page, for a frame", _HTML, credentials=()),
        Operation("listStreams", "GET /api/streams", "Live connections, and those of the last hour", list[Connection]),
    ],
    "Calls": [
        Operation("listCalls", "GET /api/calls", "The record of every call, newest first", list[CallRecord]),
        Operation("exportCalls", "GET /api/calls.csv", "The same as a spreadsheet", _CSV),
        Operation("getCall", "GET /api/calls/{record_id}", "One call's record", CallRecord),
        Operation("getReport", "GET /api/report", "How the monitor did over a period", PeriodReport),
        Operation("exportReport", "GET /api/report.html", "The same as one file, with plots", _HTML),
    ],
    "Programmes": [
        Operation("listProgrammes", "GET /api/programmes", "Programme items, newest first", list[ProgrammeEvent]),
        Operation(
            "exportMarkers",
            "GET /api/markers",
            "A stream's markers, for an editor. 404 if it is unknown",
            ("text/plain", "application/xml"),
        ),
    ],
    "Incidents": [
        Operation("listIncidents", "GET /api/incidents", "The stored incidents, newest first", list[Incident]),
        Operation("exportIncidents", "GET /api/incidents.csv", "The same as a spreadsheet", _CSV),
        Operation("getIncident", f"GET {_INCIDENT}", "One incident", Incident),
        Operation(
            "getIncidentAudio",
            f"GET {_INCIDENT}/audio/{{stem}}",
            "Its mixture, voice or background as investigated, or with `whole` all of its span",
            _WAV,
            statuses=(200, 206),
        ),
        Operation("getIncidentReport", f"GET {_INCIDENT}/report", "Its report, as one file", _HTML),
        Operation("reviewIncident", f"PUT {_INCIDENT}/review", "Record a decision", Review, ReviewRequest),
        _removal("withdrawReview", f"{_INCIDENT}/review", "Withdraw the latest reviewer's decision"),
        Operation("addNote", f"POST {_INCIDENT}/notes", "Add a note", ReviewEntry, NoteRequest, (201,)),
    ],
    "Mute rules": [
        Operation("listMuteRules", "GET /api/mutes", "The mute rules", list[ListedMuteRule]),
        Operation("addMuteRule", "POST /api/mutes", "Add a mute rule", ListedMuteRule, MuteRequest, (201,)),
        _removal("removeMuteRule", "/api/mutes/{rule_id}", "Remove a mute rule"),
    ],
    "Voices": [
        Operation("listVoices", "GET /api/voices", "The enrolled voices", list[ListedVoice]),
        Operation(
            "enrolVoice",
            f"POST {_INCIDENT}/voice",
            "Enrol its voice. 409 unless it is reviewed as allowed or fraud, and 422 if its audio will not do",
            ListedVoice,
            EnrolRequest,
            (201,),
        ),
        Operation("getVoiceAudio", "GET /api/voices/{voice_id}/audio", "A sample of it", _WAV, statuses=(200, 206)),
        _removal("removeVoice", "/api/voices/{voice_id}", "Remove an enrolled voice"),
    ],
    "Exemplars": [
        Operation("listExemplars", "GET /api/exemplars", "Those that reviews made", list[ReviewedExemplar]),
        Operation("getExemplarAudio", "GET /api/exemplars/{exemplar_id}/audio", "Its audio", _WAV, statuses=(200, 206)),
        _removal("removeExemplar", "/api/exemplars/{exemplar_id}", "Remove an exemplar"),
    ],
    "Destinations": [
        Operation("listDestinations", "GET /api/destinations", "How each is doing", list[DestinationReport]),
        Operation("testDestination", "POST /api/destinations/{name}/test", "Post a test to it", DestinationTest),
    ],
    "Scanning": [
        Operation(
            "scan",
            "POST /api/scan",
            "Judge the recording in the body. 413 if it is too large, and 422 if it cannot be judged",
            (ScanResult, _HTML),
            "application/octet-stream",
        ),
    ],
    "Erasing": [
        Operation("eraseStream", f"DELETE {_STREAM}", "Erase all that is stored of a stream", Erasure),
        Operation("erase", "POST /api/erasures", "Erase a stream, or a caller's calls", Erasure, ErasureRequest),
    ],
    "Ingest": [
        _ingest(
            "pauseOrResume",
            "POST /ingest/streams/{name}/{action}",
            "Pause or resume a stream. 202 if no process carries it",
            (200, 202),
            PauseAnswer,
        ),
        _ingest(
            "markProgramme",
            "POST /ingest/streams/{name}/programme",
            "Begin a programme item. 404 if no process carries the stream",
            (200,),
            BoundaryAnswer,
            Boundary,
        ),
        _ingest("twilio", "GET /ingest/twilio", "A WebSocket for Twilio Media Streams, which sign it", (101,)),
        _ingest("audiohook", "GET /ingest/audiohook", "A WebSocket for Genesys AudioHook, which signs it", (101,)),
        _ingest("publish", "POST /ingest/whip/{id}", "WHIP. Any query parameter is metadata", (201,), _SDP, _SDP),
        _ingest("publishUnnamed", "POST /ingest/whip", "The same, under a random stream id", (201,), _SDP, _SDP),
        _ingest("trickle", f"PATCH {_WHIP_SESSION}", "Add candidates", (204,), None, "application/trickle-ice-sdpfrag"),
        _ingest("stopPublishing", f"DELETE {_WHIP_SESSION}", "End a WHIP session", (200,)),
    ],
    "Service": [
        Operation("getHealth", "GET /healthz", "503 while NATS is away", Healthy, credentials=()),
        Operation("getLiveness", "GET /livez", "It answers while NATS is away too", Healthy, credentials=()),
        Operation("getMetrics", "GET /metrics", "Prometheus metrics", "text/plain"),
        Operation("getSchema", "GET /api/schemas/{name}", "The JSON Schema of a message", _OBJECT),
        Operation("getOpenApi", "GET /api/openapi.json", "This description", _OBJECT),
    ],
    OWN_PAGES: [
        Operation("getWall", "GET /api/wall", "The live wall", _OBJECT),
        Operation("followWall", "GET /api/live", "A WebSocket that sends the wall", statuses=(101,)),
        _removal("clearStalled", "/api/wall/stalled", "Clear the stalled streams from the wall"),
        Operation("sendReviewSteps", f"POST {_INCIDENT}/steps", "A page's reviews, notes and undos", _OBJECT, _OBJECT),
    ],
}
"""By their tag."""
