"""The names of everything that Earwitness keeps in NATS."""

import zlib

CLIPS, TRACKING, ESCALATIONS, ALERTS = (
    "EARWITNESS_CLIPS",
    "EARWITNESS_TRACKING",
    "EARWITNESS_ESCALATIONS",
    "EARWITNESS_ALERTS",
)
LIVE_LEGS, PAST_LEGS, LEASES = "earwitness_legs", "earwitness_past_legs", "earwitness_leases"
EVENTS, WORKERS = "EARWITNESS_EVENTS", "earwitness_workers"
EVIDENCE, BANK = "earwitness_evidence", "earwitness_bank"
EVIDENCE_STREAM = f"OBJ_{EVIDENCE}"
FILES, PAUSES = "earwitness_files", "earwitness_pauses"
SCREEN_CONSUMER = "screen"

PARTITIONS = 16


def partition_of(stream_id: str) -> int:
    return zlib.crc32(stream_id.encode()) % PARTITIONS


def bucket_stream(bucket: str) -> str:
    return f"KV_{bucket}"


def bucket_key(bucket: str, key: str) -> str:
    return f"$KV.{bucket}.{key}"


def audio(stream_id: str = "*") -> str:
    return f"earwitness.audio.{stream_id}"


def control(stream_id: str = "*", action: str = "*") -> str:
    return f"earwitness.control.{stream_id}.{action}"


def clips(stream_id: str = "*") -> str:
    return f"earwitness.clips.{stream_id}"


def tracking(partition: int | str = "*", kind: str = "*") -> str:
    return f"earwitness.tracking.{partition}.{kind}"


def scores(stream_id: str) -> str:
    return tracking(partition_of(stream_id), "score")


def ends(stream_id: str) -> str:
    return tracking(partition_of(stream_id), "end")


def investigations(stream_id: str) -> str:
    return tracking(partition_of(stream_id), "investigation")


def escalations(reason: str = "*") -> str:
    return f"earwitness.escalations.{reason}"


def events(stream_id: str = "*") -> str:
    return f"earwitness.events.{stream_id}"


def alerts(stream_id: str = "*") -> str:
    return f"earwitness.alerts.{stream_id}"
