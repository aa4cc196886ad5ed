"""The training loop: resumable, on a GPU if there is one."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import structlog
import torch
from torch import Tensor, nn

from earwitness.training.optimiser import Optimiser
from earwitness.training.recipe import Member

log = structlog.get_logger()

Loss = Callable[[nn.Module, int, np.random.Generator], Tensor]
"""Draws a batch for a step and returns the model's loss on it."""

_WARM_UP_STEPS = 50
_DECAY_SHARE = 0.6


def training_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def fit(model: nn.Module, loss_of: Loss, member: Member, checkpoint: Path, checkpoint_steps: int) -> Iterator[int]:
    """Yields the number of steps done. Each step's batch depends on its number alone, so a resumed run continues it."""
    device = training_device()
    model.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    # Without hardware support, bfloat16 is far slower than float32.
    half_precision = device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()
    optimiser, done = Optimiser(model, member, torch.bfloat16 if half_precision else torch.float32), 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, device)
        model.load_state_dict(saved["model"])
        if "optimiser" in saved:  # a run of version 0.1 resumes with its weights, and gathers momentum anew
            optimiser.restore(saved["optimiser"])
        done = saved["steps"]
    losses = []
    for step in range(done, member.steps):
        torch.manual_seed(step)
        with torch.autocast(device.type, torch.bfloat16, half_precision):
            loss = loss_of(model, step, np.random.default_rng([step, *member.kind.encode()]))
        model.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step(min((step + 1) / _WARM_UP_STEPS, 1.0, (member.steps - step) / (_DECAY_SHARE * member.steps)))
        losses.append(loss.item())
        if (step + 1) % checkpoint_steps == 0 or step + 1 == member.steps:
            saved = {"model": model.state_dict(), "optimiser": optimiser.state(), "steps": step + 1}
            torch.save(saved, checkpoint.with_suffix(".partial"))
            checkpoint.with_suffix(".partial").replace(checkpoint)
            log.info("checkpoint", member=member.kind, step=step + 1, loss=round(float(np.mean(losses)), 4))
            losses = []
        yield step + 1
    model.cpu().eval()
