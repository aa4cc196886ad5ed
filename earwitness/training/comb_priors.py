"""Fits how much each spacing of a spectral comb says about each content."""

from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from earwitness.training.examples import NO_EXPERT, Examples
from earwitness_core.vocabulary import CONTENTS
from workers.models.combs import CombMeter, CombPriors, Combs

_RATES = (16_000, 22_050, 24_000, 32_000, 44_100, 48_000)
_STRIDES = [2**twos * 3**threes * 5**fives for twos, threes, fives in product(range(2, 13), range(3), range(3))]
SPACINGS_HZ = sorted({round(rate / stride, 6) for rate in _RATES for stride in _STRIDES if 12 <= rate / stride <= 800})
"""Every frame rate that a decoder's usual upsampling factors give at a usual sample rate, seen in training or not."""

_BATCH, _STEPS, _LEARNING_RATE = 16, 150, 0.08
_FIRST_LOG_ODDS, _FIRST_SHARPNESS = -7.0, 0.5
_SHARED_PRECISION, _CONTENT_PRECISION = 0.6, 2.0
_BUZZ_HZ, _BUZZ_ODDS = (50, 100, 200), 0.01
"""Audio buffers of 20, 10 and 5 ms leave a comb under any voice. A corpus has too few sound cards to show how often."""


def fit_combs(examples: Examples, windows: int) -> Combs:
    strengths, crops = _measured(examples, windows)
    squares = torch.from_numpy(strengths).clamp(min=0).square()
    content, fake = torch.from_numpy(crops["expert"].astype(int)), torch.from_numpy(crops["fake"].astype(np.float32))
    size = len(SPACINGS_HZ)
    shapes = [(2, 1), (2, size), (len(CONTENTS), 2, size), (len(CONTENTS),), ()]
    parameters = [torch.zeros(shape, requires_grad=True) for shape in shapes]
    by_label, by_spacing, by_content, bias, log_sharpness = parameters

    def log_odds() -> Tensor:
        return _FIRST_LOG_ODDS + by_label + by_spacing + by_content

    optimiser = torch.optim.Adam(parameters, _LEARNING_RATE)
    for _ in range(_STEPS):
        fits = (_FIRST_SHARPNESS * log_sharpness.exp() * squares).logsumexp(1, keepdim=True)
        if_fake, if_real = softplus((fits + log_odds()[content]).logsumexp(2)).T
        loss = binary_cross_entropy_with_logits(if_fake - if_real + bias[content], fake, reduction="sum")
        penalty = _SHARED_PRECISION * by_spacing.square().sum() + _CONTENT_PRECISION * by_content.square().sum()
        optimiser.zero_grad()
        torch.autograd.backward(loss + penalty / 2)
        optimiser.step()
    odds = log_odds().detach().double().exp()
    odds[CONTENTS.index("speech"), :, [SPACINGS_HZ.index(spacing) for spacing in _BUZZ_HZ]] += _BUZZ_ODDS
    fitted = odds.log().round(decimals=2).tolist()
    return Combs(
        spacings_hz=SPACINGS_HZ,
        sharpness=round(_FIRST_SHARPNESS * log_sharpness.exp().item(), 4),
        priors={name: CombPriors(fake=odds[0], real=odds[1]) for name, odds in zip(CONTENTS, fitted, strict=True)},
    )


def _measured(examples: Examples, windows: int) -> tuple[np.ndarray, np.ndarray]:
    meter, rng = CombMeter(SPACINGS_HZ), np.random.default_rng(0)
    batches = (examples.batch(_BATCH, rng, number=number) for number in range(-(-windows // _BATCH)))
    measured = [(meter.strengths(audio), crops) for audio, crops in batches]
    strengths, crops = map(np.concatenate, zip(*measured, strict=True))
    judged = crops["expert"] != NO_EXPERT
    return strengths[judged], crops[judged]
