import itertools
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import aiohttp
from nats.aio.client import Client

from earwitness.console.server import running_console
from earwitness.stages import Stages
from earwitness_core.messages import Reading, Score
from earwitness_core.nats import subjects
from earwitness_core.nats.bus import connect
from earwitness_core.nats.evidence_store import EvidenceStore
from earwitness_core.results import Alert, Finding
from earwitness_core.settings import Settings
from tests.scripted.model import model_dir, scripted_settings
from tests.support import until
from workers.models.manifest import load_manifest

MODEL = load_manifest(model_dir()).id
HOSTILE = '=1+1<img src=x onerror="window.pwned=1"></script>{{7*7}}\''
TOKEN = "a-token-for-the-tests"

_numbers = itertools.count()


def an_alert(stream_id="call-1", state="confirmed", age_s=0, **changes):
    at = datetime.now(UTC) - timedelta(seconds=age_s)
    verdict = {"confirmed": "fake", "dismissed": "real"}.get(state, "uncertain")
    span = {"start_s": 1, "end_s": 5, "channel": 0, "verdict": verdict, "score": 0.97}
    facts = {
        **span,
        **dict.fromkeys(("started_at", "ended_at", "issued_at"), at),
        "incident_id": f"incident-{next(_numbers):05}",
        "revision": 1,
        "stream_id": stream_id,
        "state": state,
        "metadata": {},
        "models": ["a-model"],
        "findings": [Finding(**span, content="speech")],
        "trace": [],
        "exemplars": [],
        "explanation": "It is likely synthetic.",
    }
    return Alert(**facts | changes)


def a_score(leg, second, llr=-4.0, kind="judged", unfamiliar=False, note=""):
    reading = Reading(model=MODEL, content="speech", present=["speech"], llr=llr, out_of_distribution=unfamiliar)
    return Score(
        leg=leg,
        start_sample=second * 16_000,
        end_sample=(second + (kind != "end")) * 16_000,
        kind=kind,
        note=note,
        reading=reading if kind == "judged" else None,
    )


async def publish(js, *alerts):
    for alert in alerts:
        await js.publish(subjects.alerts(alert.stream_id), alert.model_dump_json().encode())


@dataclass
class Console:
    url: str
    client: Client
    http: aiohttp.ClientSession

    @property
    def js(self):
        return self.client.jetstream()

    async def call(self, method, path, **options):
        async with self.http.request(method, self.url + path, allow_redirects=False, **options) as response:
            response.content_text = (await response.read()).decode(errors="replace")
            return response

    async def get(self, path, **query):
        response = await self.call("GET", path, params=query or None)
        assert response.status == 200, response.content_text
        return await response.json() if response.content_type == "application/json" else response.content_text

    async def raise_alerts(self, *alerts):
        """Returns once the console has the last."""

        async def has_it():
            response = await self.call("GET", f"/api/incidents/{alerts[-1].incident_id}")
            return response.ok and (await response.json())["revision"] >= alerts[-1].revision

        await publish(self.js, *alerts)
        await until(has_it)

    async def with_audio(self, alert, audio):
        store = await EvidenceStore.open(self.js, Settings().nats)
        refs = [await store.put(alert.stream_id, alert.incident_id, stem, audio, 0) for stem in ("mixture", "voice")]
        return alert.model_copy(update={"evidence": refs})

    async def send_scores(self, *scores):
        for score in scores:
            await self.js.publish(subjects.scores(score.leg.stream_id), score.encode())

    async def until(self, path, holds):
        async def check():
            return [found] if holds(found := await self.get(path)) else None

        return (await until(check))[0]


@asynccontextmanager
async def open_console(nats_url, stages=None, ingest=None, **settings):
    stages = stages or Stages(scripted_settings(console=settings))
    async with (
        connect(nats_url) as client,
        running_console(client, stages, "127.0.0.1", 0, ingest) as url,
        aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as http,
    ):
        yield Console(url, client, http)
