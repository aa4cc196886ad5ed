"""The exemplar bank, `adapt` and reviews."""

import asyncio
import sqlite3
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from earwitness import Monitor
from earwitness.adaptation import proposal
from earwitness.cli.adapt import Target, adapt, undo
from earwitness.evaluation.adaptation_splits import splits
from earwitness.stages import Stages
from earwitness.training.corpus.manifest import read_labelled
from earwitness_core.audio import to_pcm16
from earwitness_core.errors import InputError, ModelError
from earwitness_core.nats.bus import connect
from earwitness_core.nats.evidence_store import EvidenceStore
from earwitness_core.settings import NatsSettings
from tests.scripted.audio import scripted
from tests.scripted.model import scripted_settings
from tests.support import cli, json_lines, until, write_audio, write_list
from workers.bank.entries import Encoding, Entry
from workers.bank.folder import BankFolder
from workers.bank.shared import SharedBank, follow_bank


@pytest.fixture
def settings(tmp_path):
    return scripted_settings(bank={"dir": tmp_path / "bank"})


@pytest.fixture
def misjudged(fake_voice, tmp_path):
    """A site whose real callers the expert takes for synthetic."""
    (tmp_path / "site" / "real").mkdir(parents=True)
    for number, piece in enumerate(np.array_split(fake_voice, 6)):
        write_audio(tmp_path / "site" / "real" / f"{number}.wav", piece)
    return tmp_path / "site"


def score(settings, audio):
    return Monitor(settings).scan(audio, 16_000).score


def test_adapting_on_real_audio_lowers_its_score_and_can_be_undone(misjudged, settings, fake_voice, monkeypatch):
    monkeypatch.setenv("EARWITNESS_BANK_DIR", str(settings.bank.dir))
    before = score(settings, fake_voice)
    done = cli("adapt", misjudged / "real", "--all-real", "--json")
    [applied] = json_lines(done.stdout)[0]["applied"]
    assert (done.returncode, applied["real"], applied["fake"]) == (0, 6, 0)
    assert applied["after"]["log_loss_bits"] < applied["before"]["log_loss_bits"]
    verdicts = [Monitor(settings).scan(audio, 16_000).verdict for audio in (fake_voice, scripted("speech", 8, True, 3))]
    assert verdicts == ["real", "fake"]  # another synthetic voice is still caught
    assert "6 exemplars are erased" in cli("adapt", "--undo").stdout
    assert (score(settings, fake_voice), BankFolder(settings.bank.dir).entries()) == (before, [])
    assert "no adaptation to undo" in cli("adapt", "--undo").stderr


async def test_a_worse_state_is_not_kept(real_voice, fake_voice, settings, tmp_path, monkeypatch, capsys):
    rows = [row for row in read_labelled(write_list(tmp_path, real_voice, fake_voice)) if row.domain == "speech"]
    monkeypatch.setattr(proposal, "fit_weights", lambda *_: proposal.Weights(expert=0, vote=0))
    assert await adapt(rows, Target(None, settings), as_json=False) == 3
    assert "made it worse" in capsys.readouterr().out
    assert not settings.bank.dir.exists()


async def test_bad_input_is_named_and_changes_nothing(misjudged, settings, capsys):
    rows = read_labelled(misjudged)
    assert await adapt(rows[:2], Target(None, settings), as_json=False) == 3
    assert "needs 5 recordings" in capsys.readouterr().out
    (misjudged / "fake").mkdir()
    (misjudged / "fake" / "copy.wav").write_bytes(rows[0].path.read_bytes())
    with pytest.raises(InputError, match="both real and fake"):
        await adapt(read_labelled(misjudged), Target(None, settings), as_json=False)
    assert not settings.bank.dir.exists()


async def test_no_audio_is_stored_when_the_site_keeps_none(misjudged, settings):
    private = settings.model_copy(update={"nats": NatsSettings(audio_on_disk=False)})
    assert await adapt(read_labelled(misjudged), Target(None, private), as_json=True) == 0
    assert [entry.pcm for entry in BankFolder(settings.bank.dir).entries()] == [b""] * 6


def test_a_bank_of_another_encoder_is_embedded_again_and_loses_nothing(settings, fake_voice):
    folder, old = BankFolder(settings.bank.dir), Encoding(encoder="screen-old", embedding=[1, 0], llr=0)
    entry = Entry(exemplar_id="a", label="fake", generator="g", playable=True, encoding=old, pcm=to_pcm16(fake_voice))
    folder.put(entry, Entry(exemplar_id="without-audio", label="real", encoding=old))
    stages = Stages(settings)
    embedding = stages.bank.score(fake_voice, "speech").embeddings.mean(axis=0)
    assert stages.bank.nearest(embedding, "speech")[0].entry.exemplar_id == "a"
    stored = folder.get("a")
    assert (stored.encoding.encoder, stored.model_copy(update={"encoding": old})) == (stages.bank.encoder, entry)
    assert folder.get("without-audio").encoding == old


def test_the_first_format_opens_and_a_later_one_is_refused(settings):
    folder = BankFolder(settings.bank.dir)
    folder.put()
    header = '{"format_version":%d,"exemplar_id":"a","label":"real","added_at":"2027-01-04T00:00:00Z"}'
    with sqlite3.connect(folder.path / "bank.sqlite") as database:
        database.execute("INSERT INTO exemplars VALUES ('a', ?, ?)", [(header % 1).encode(), b"\n\x00"])
    assert [(entry.label, entry.pcm) for entry in folder.entries()] == [("real", b"\n\x00")]
    with database:
        database.execute("UPDATE exemplars SET header = ?", [(header % 3).encode()])
    with pytest.raises(ModelError, match="format_version"):
        folder.entries()


def test_reviewed_audio_expires(settings):
    folder, long_ago = BankFolder(settings.bank.dir), datetime.now(UTC) - timedelta(days=91)
    folder.put(
        Entry(exemplar_id="old", label="real", decision="real", added_at=long_ago),
        Entry(exemplar_id="new", label="real", decision="real"),
    )
    assert [entry.exemplar_id for entry in Stages(settings).bank.site_entries] == ["new"]
    assert folder.get("old") is None


async def test_reviews_and_adaptations_reach_a_running_worker(nats_url, settings, fake_voice, misjudged):
    monitor, stop = Monitor(settings), asyncio.Event()
    bank = monitor.stages.bank

    def last_alert():
        live = monitor.stream("call", 16_000)
        return (live.feed(fake_voice) + live.close())[-1]

    async def holds(*labels):
        async def check():
            return [entry.label for entry in bank.site_entries] == list(labels)

        await until(check)

    async with connect(nats_url) as client:
        js, alert, before = client.jetstream(), last_alert(), monitor.scan(fake_voice, 16_000).score
        following = asyncio.create_task(follow_bank(js, bank, settings, stop))
        store, shared = await EvidenceStore.open(js, settings.nats), await SharedBank.open(js, settings)
        alert.evidence = [await store.put("call", "one", "mixture", fake_voice, 0)]

        allowed = await shared.learn(alert, "allowed")
        await holds("fake")
        assert (last_alert().state, last_alert().allowed_voice) == ("confirmed", allowed.exemplar_id)

        await shared.learn(alert, "real")
        await holds("real")
        assert monitor.scan(fake_voice, 16_000).verdict == "real"

        await shared.delete(allowed.exemplar_id)
        await store.delete(alert.evidence[0].object_name)
        await holds()
        assert await store.get(alert.evidence[0].object_name) is None

        assert await adapt(read_labelled(misjudged), Target(nats_url, settings), as_json=True) == 0
        await holds(*["real"] * 6)
        await undo(Target(nats_url, settings))
        await holds()
        assert monitor.scan(fake_voice, 16_000).score == before
        stop.set()
        await following


def test_evaluate_measures_adaptation_and_stores_nothing(settings, tmp_path, monkeypatch):
    monkeypatch.setenv("EARWITNESS_BANK_DIR", str(settings.bank.dir))
    # The expert takes both speakers for synthetic, and the router finds both familiar.
    for speaker, label in enumerate(("real", "fake")):
        (tmp_path / label).mkdir()
        for seed in range(25):
            write_audio(tmp_path / label / f"{seed}.wav", scripted("speech", 2, True, speaker, seed))
    [report] = json_lines(cli("evaluate", tmp_path, "--domain", "speech", "--adaptation", "--json").stdout)
    helped = dict.fromkeys(("exemplars alone", "adapted", "adapted on real only"), 0)
    assert report["eer"]["all"] == {"expert alone": 0.5, "routed": 0.5} | helped
    assert report["router"] == {"flagged": 0, "error_on_flagged": None, "error_on_others": 0.5}
    assert not settings.bank.dir.exists()


def test_a_site_gives_ten_recordings_of_each_label_and_is_measured_on_others():
    sources = [(f"{label}-{n}", label) for n in range(6) for label in ("real", "fake")]
    sources += [("both", "real"), ("both", "fake")]
    entries = [Entry(exemplar_id="e", source=source, label=label) for source, label in sources for _ in range(15)]
    names, fake = np.array([one.source for one in entries]), np.array([one.label == "fake" for one in entries])
    found = list(splits(entries))
    assert not any((one.given & one.measured).any() for one in found)
    for name, given, measured in found[15:]:
        assert (given & fake).sum() == (given & ~fake).sum() == 10
        assert set(names[given & fake]).isdisjoint(names[measured & fake]) == ("other fakes" in name)
    assert len(found) == 15 + 3 * 60
