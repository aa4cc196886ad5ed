"""The training loop: resumable, on a GPU if there is one."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import structlog
import torch
from torch import Tensor, nn

from earwitness.training.optimiser import Optimiser
from earwitness.training.recipe import Member
from earwitness.training.weights import steps_in

log = structlog.get_logger()

Loss = Callable[[nn.Module, int, np.random.Generator], Tensor]
"""Draws a batch for a step and returns the model's loss on it."""

_WARM_UP_STEPS = 50


def training_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def fit(
    model: nn.Module,
    loss_of: Loss,
    member: Member,
    checkpoint: Path,
    checkpoint_steps: int,
    average: nn.Module | None = None,
) -> Iterator[int]:
    """Yields the number of steps done. Each step's draws depend on its number alone, so a resumed run continues it.

    `average` is a copy of the model, whose parameters follow the model's as a moving average.
    """
    device = training_device()
    networks = nn.ModuleList([model, average] if average else [model])
    networks.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    model.train()
    # Without hardware support, bfloat16 is far slower than float32.
    half_precision = device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()
    optimiser = Optimiser(model, member, torch.bfloat16 if half_precision else torch.float32)
    done = first = steps_in(member.start)
    if checkpoint.exists():
        saved = torch.load(checkpoint, device)
        networks.load_state_dict(saved["networks"])
        optimiser.restore(saved["optimiser"])
        done = saved["steps"]
    losses = []
    for step in range(done, member.steps):
        torch.manual_seed(step)
        with torch.autocast(device.type, torch.bfloat16, half_precision):
            loss = loss_of(model, step, np.random.default_rng([step, *member.kind.encode()]))
        model.zero_grad()
        torch.autograd.backward(loss)
        remaining = (member.steps - step) / max(1, member.decay_share * member.steps)
        optimiser.step(min((step + 1 - first) / _WARM_UP_STEPS, 1.0, remaining))
        if average:
            for mean, latest in zip(average.parameters(), model.parameters(), strict=True):
                mean.data.lerp_(latest.data, 1 / min(member.average_steps, step + 1))
        losses.append(loss.item())
        if (step + 1) % checkpoint_steps == 0 or step + 1 == member.steps:
            saved = {"networks": networks.state_dict(), "optimiser": optimiser.state(), "steps": step + 1}
            torch.save(saved, checkpoint.with_suffix(".partial"))
            checkpoint.with_suffix(".partial").replace(checkpoint)
            log.info("checkpoint", member=member.kind, step=step + 1, loss=round(float(np.mean(losses)), 4))
            losses = []
        yield step + 1
    model.cpu().eval()
