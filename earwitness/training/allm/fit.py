"""Supervised fine-tuning on dialogues. Only the model's own replies count: prompts and tool results are masked out."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import structlog
import torch
from peft.helpers import disable_input_dtype_casting
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from earwitness.training.allm.encoded import save_whole
from earwitness.training.allm.recipe import Recipe
from workers.investigate.allm.chat import Dialogue
from workers.investigate.allm.local.network import Network

log = structlog.get_logger()

MASKED = -100
_WARM_UP_SHARE, _DECAY_SHARE = 0.03, 0.6
_ROW_TOKENS = 170


class Encoded(NamedTuple):
    embeddings: Tensor
    targets: Tensor
    """The token to predict at each place, or MASKED."""


def encode(network: Network, dialogue: Dialogue, max_tokens: int) -> Encoded:
    pieces, targets = [], []
    for number, (prompt, reply) in enumerate(dialogue.exchanges):
        given = network.embed_prompt(None if number else dialogue.system, prompt)
        tokens = network.tokens(reply + network.reply_end)
        pieces += [given, network.embed(tokens)]
        targets += [MASKED] * len(given) + tokens
    embeddings = torch.cat(pieces)[:-1][:max_tokens]
    return Encoded(embeddings, torch.tensor(targets[1:][:max_tokens], device=embeddings.device))


def summed_loss(network: Network, examples: Sequence[Encoded]) -> Tensor:
    """Short examples share a row, each attending to itself alone, so that little is spent on padding."""
    total = sum(len(example.targets) for example in examples)
    rows: list[list[Encoded]] = [[] for _ in range(min(len(examples), -(-total // _ROW_TOKENS)))]
    for example in sorted(examples, key=lambda example: -len(example.targets)):
        min(rows, key=lambda row: sum(len(member.targets) for member in row)).append(example)

    def packed(column: Callable[[Encoded], Tensor], padding: int) -> Tensor:
        return pad_sequence([torch.cat([column(member) for member in row]) for row in rows], True, padding)

    targets = packed(lambda example: example.targets, MASKED)
    positions = packed(lambda example: torch.arange(len(example.targets), device=targets.device), 0)
    owner = (positions == 0).cumsum(1)
    hidden = network.decoder(
        inputs_embeds=packed(lambda example: example.embeddings, 0),
        position_ids=positions,
        attention_mask=(owner[:, :, None] == owner[:, None]).tril()[:, None],
        use_cache=False,
    ).last_hidden_state
    counted = targets != MASKED
    return cross_entropy(network.head(hidden[counted]).float(), targets[counted], reduction="sum")


def fit(network: Network, batch: Callable[[int], list[Dialogue]], recipe: Recipe, checkpoint: Path) -> Iterator[int]:
    """Yields the number of steps done, and resumes from `checkpoint`."""
    trained = {name: values for name, values in network.named_parameters() if values.requires_grad}
    optimiser = torch.optim.AdamW(trained.values(), betas=(0.9, 0.95), weight_decay=recipe.weight_decay, fused=True)
    done, losses, steps = 0, [], recipe.steps
    if checkpoint.exists():
        saved = torch.load(checkpoint, network.decoder.device)
        network.load_state_dict(saved["trained"], strict=False)
        optimiser.load_state_dict(saved["optimiser"])
        done = saved["steps"]
    network.train()
    for step in range(done, steps):
        torch.manual_seed(step)
        optimiser.zero_grad()
        losses.append(_backward(network, batch(step), recipe))
        torch.nn.utils.clip_grad_norm_(trained.values(), 1.0)
        share = min((step + 1) / (_WARM_UP_SHARE * steps), 1.0, (steps - step) / (_DECAY_SHARE * steps))
        optimiser.param_groups[0]["lr"] = recipe.learning_rate * share
        optimiser.step()
        if (step + 1) % recipe.checkpoint_steps == 0 or step + 1 == steps:
            save_whole({"trained": trained, "optimiser": optimiser.state_dict(), "steps": step + 1}, checkpoint)
            log.info("checkpoint", step=step + 1, of=steps, loss=round(float(np.mean(losses)), 4))
            losses = []
        yield step + 1
    network.eval()


def _backward(network: Network, dialogues: list[Dialogue], recipe: Recipe) -> float:
    """Adds up the gradients of a batch, and returns its loss per token."""
    decoder = network.decoder
    examples = [encode(network, dialogue, recipe.max_tokens) for dialogue in dialogues]
    counted = max(1, sum(int((example.targets != MASKED).sum()) for example in examples))
    passes = min(len(examples), -(-sum(len(example.targets) for example in examples) // recipe.pass_tokens))
    total = 0.0
    for first in range(passes):
        halved = torch.autocast(decoder.device.type, torch.bfloat16, decoder.dtype == torch.bfloat16)
        with halved, disable_input_dtype_casting(network):
            loss = summed_loss(network, examples[first::passes]) / counted
        torch.autograd.backward(loss)
        total += loss.item()
    return total
