"""Builds the bank that ships with a model: development recordings as embeddings, and a few clips that may be heard."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path

import numpy as np

from earwitness.adaptation.examples import Example, read_examples
from earwitness.stages import Stages
from earwitness.training.corpus.manifest import Recording, read_labelled
from earwitness_core.audio import SAMPLE_RATE
from earwitness_core.settings import Settings
from earwitness_core.vocabulary import CONTENTS, Content
from workers.bank.entries import Adaptation, Entry, History, Weights
from workers.bank.folder import BankFolder, bundled_folder

_PER_LABEL: dict[Content, int] = {"speech": 500, "singing": 80, "music": 80, "sound": 80}
_PLAYABLE_PER_LABEL, _PLAYABLE_S = 12, 3
_VOTE_WEIGHTS = np.arange(0, 8.5, 0.5)
_LEAST_UNFAMILIAR = 30
_BATCH = "bundled"


def build_bank(stages: Stages, dev: Sequence[Recording]) -> None:
    chosen = [
        row
        for content in CONTENTS
        for label in ("real", "fake")
        for row in _spread([row for row in dev if (row.domain, row.label) == (content, label)], _PER_LABEL[content])
    ]
    examples = [
        Example(found[0].entry.model_copy(update=_without_audio(found[0].entry)), found[0].scores)
        for found in read_examples(stages.bank, chosen)
        if isinstance(found, list)
    ]
    playable = [stages.bank.encode(entry) for entry in bundled_folder().entries() if entry.playable]
    weights = {content: Weights(vote=_vote_weight(stages, content, examples)) for content in CONTENTS}
    folder = BankFolder(stages.model_dir)
    folder.erase()
    folder.put(*playable, *(example.entry for example in examples))
    folder.save_history(History(adaptations=[Adaptation(batch=_BATCH, encoder=stages.bank.encoder, weights=weights)]))


def _without_audio(entry: Entry) -> dict[str, object]:
    return {"pcm": b"", "playable": False, "bundled": True, "group": entry.source or entry.group}


def _spread(rows: Sequence[Recording], most: int) -> list[Recording]:
    """Takes each source's voices in turn."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.source, row.speaker if row.source.startswith(("own/", "asterisk/")) else ""].append(row)
    return list(islice(filter(None, chain.from_iterable(zip_longest(*groups.values()))), most))


def _vote_weight(stages: Stages, content: Content, examples: Sequence[Example]) -> float:
    """The weight with the least loss on out-of-distribution windows, each judged without its own source."""
    index = stages.bank.index([example.entry for example in examples], content)
    rows = [
        (entry.label == "fake", llr, vote)
        for entry, scores in examples
        if index and entry.content == content
        for llr, vote, is_flagged in zip(
            scores.llrs,
            index.vote(scores.embeddings, scores.llrs, without=entry.group),
            stages.router.out_of_distribution(scores.embeddings, scores.llrs, without=entry.source),
            strict=True,
        )
        if is_flagged
    ]
    if len(rows) < _LEAST_UNFAMILIAR:
        return 0.0
    fake, llr, votes = np.array(rows).T
    margins = (llr + _VOTE_WEIGHTS[:, None] * votes) * stages.manifest.log_odds(1, stages.manifest.hop_s)
    return float(_VOTE_WEIGHTS[np.logaddexp(0, margins * (1 - 2 * fake)).mean(axis=1).argmin()])


def replace_playable(extras: Path) -> None:
    """`extras` is the manifest that `earwitness corpus extras` wrote: its audio alone may be distributed."""
    bank, rows, folder = Stages(Settings()).bank, read_labelled(extras), bundled_folder()
    chosen = [
        row for label in ("real", "fake") for row in _spread([r for r in rows if r.label == label], _PLAYABLE_PER_LABEL)
    ]
    folder.delete(*(entry.exemplar_id for entry in folder.entries() if entry.playable))
    for found in read_examples(bank, chosen):
        if isinstance(found, list):
            shortened = {"pcm": found[0].entry.pcm[: 2 * _PLAYABLE_S * SAMPLE_RATE], "encoding": None, "bundled": True}
            folder.put(bank.encode(found[0].entry.model_copy(update=shortened)))


if __name__ == "__main__":
    replace_playable(Path(sys.argv[1]))
