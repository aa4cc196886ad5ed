"""`earwitness allm explain`."""

import asyncio
from collections.abc import Callable

from pydantic import BaseModel

from earwitness import terminal
from earwitness.training.allm.asking import Asking, show_reasons
from earwitness.training.allm.offline import Offline, OpinionCounts, RationaleCounts
from earwitness_core.errors import InputError
from earwitness_core.nats.bus import connect
from earwitness_core.settings import Settings
from earwitness_core.vocabulary import CONTENTS
from workers.bank.entries import Entry
from workers.bank.shared import SharedBank
from workers.investigate.allm.iclad.comparison import LEAST_EACH


class Outcome(BaseModel):
    model: str
    explained: list[RationaleCounts] = []
    proved: list[OpinionCounts] = []


def run(nats_url: str | None, as_json: bool, settings: Settings) -> int:
    asking = Asking(settings)
    if nats_url:
        outcome = asyncio.run(_with_shared_bank(asking, nats_url))
    else:
        outcome = explain_bank(asking, lambda entry: _store_here(asking, entry))
    if as_json:
        print(outcome.model_dump_json())
    else:
        _show(outcome)
    return 3 if any(one.invalid for one in outcome.explained) else 0


def explain_bank(asking: Asking, store: Callable[[Entry], None]) -> Outcome:
    outcome, prompt = Outcome(model=asking.orchestrator.name), asking.settings.allm.comparison
    for content in CONTENTS:
        if (offline := Offline(asking, content)).entries:
            outcome.explained.append(offline.explain(store))
            outcome.proved += [] if prompt == "none" else [offline.prove(prompt)]
    if all(one.too_few_neighbours == one.exemplars for one in outcome.explained):
        raise InputError(
            f"the bank needs more than {LEAST_EACH} real and {LEAST_EACH} fake recordings of one content, with their "
            "audio; add some with earwitness adapt"
        )
    return outcome


def _store_here(asking: Asking, entry: Entry) -> None:
    """A bundled exemplar is copied to the site's folder. One that was erased meanwhile stays erased."""
    folder = asking.stages.bank.folder
    if stored := folder.get(entry.exemplar_id) or (entry if entry.bundled else None):
        folder.put(stored.model_copy(update={"rationale": entry.rationale}))


async def _with_shared_bank(asking: Asking, url: str) -> Outcome:
    async with connect(url) as client:
        shared, bank = await SharedBank.open(client.jetstream(), asking.settings), asking.stages.bank
        bank.share([bank.prepare(entry) for entry in await shared.entries()], await shared.history())
        loop = asyncio.get_running_loop()

        async def store(entry: Entry) -> None:
            if stored := await shared.shared(entry.exemplar_id):
                await shared.put(stored.model_copy(update={"rationale": entry.rationale}))
            else:
                _store_here(asking, entry)

        return await asyncio.to_thread(
            explain_bank, asking, lambda entry: asyncio.run_coroutine_threadsafe(store(entry), loop).result()
        )


def _show(outcome: Outcome) -> None:
    for one in outcome.explained:
        terminal.out.print(
            f"{one.content}: of {one.exemplars} exemplars, {one.written} got a rationale, {one.kept} had it, "
            f"{one.too_few_neighbours} have too few neighbours, and {sum(one.invalid.values())} got no valid reply"
        )
        show_reasons(one.invalid)
    for proved in outcome.proved:
        terminal.out.print(
            f"{proved.content}, held out: {proved.valid} of {proved.tried} opinions were valid, and {proved.right} "
            f"right; an opinion will move the log odds by {proved.weight:g}"
        )
