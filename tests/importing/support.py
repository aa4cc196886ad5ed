"""A third party's detector, and audio whose fakes only it can hear: they hold a faint tone above the speech."""

import numpy as np
import onnx

from earwitness.importing.run import Plan, import_model
from earwitness.importing.source import Source
from earwitness.training.corpus.manifest import read_labelled
from tests.scripted.audio import scripted
from tests.scripted.model import scripted_settings
from tests.support import write_audio

TONE_HZ, WINDOW = 950, 32_000
_LOGITS = "(float[batch, 32000] wav) => (float[batch, 2] out)"
_TAILS = {
    "fake, real": (_LOGITS, "minus = Neg(score) out = Concat <axis = 1> (score, minus)"),
    "probability": ("(float[1, 32000] wav) => (float[1, 1] out)", "out = Sigmoid(score)"),
    "embedding first": (
        "(float[batch, 1, 32000] wav, int64[batch, 32000] attention_mask) "
        "=> (float[batch, 32000] flat, float[batch, 2] out)",
        "minus = Neg(score) both = Concat <axis = 1> (minus, score) out = Softmax(both)",
    ),
    "constant": (_LOGITS, "none = Sub(score, score) out = Concat <axis = 1> (none, none)"),
    "features": ("(float[batch, 80, 400] wav) => (float[batch, 1] out)", "out = Identity(score)"),
}


def voice(duration_s, toned=False, marked=False, seed=0):
    """`marked` is what the scripted model calls fake. Every voice has some of the tone, each its own amount."""
    level = (0.006 if toned else 0.001) * np.exp(np.random.default_rng(seed).normal(0, 0.1))
    tone = level * np.sin(2 * np.pi * TONE_HZ * np.arange(duration_s * 16_000) / 16_000)
    return (scripted("speech", duration_s, marked, speaker=0, seed=seed) + tone).astype(np.float32)


def write_graph(path, kind="fake, real", hz=TONE_HZ):
    """Its score is the log of the power at `hz`, which for the tone is near 0 between a real voice and a fake."""
    signature, tail = _TAILS[kind]
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["" : 18]> outside {signature} {{
        flat = Flatten(wav) waves = MatMul(flat, probes) power = ReduceSumSquare(waves, last) score = Log(power)
        {tail} }}""")
    phases = 2 * np.pi * hz * np.arange(WINDOW) / 16_000
    probes = np.stack([np.cos(phases), np.sin(phases)], axis=1).astype(np.float32) / 40
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (probes, np.array([1])), ("probes", "last")))
    onnx.save(model, path)
    return path


def write_labelled(folder, real, fake, duration_s=4):
    """The scripted model hears every other fake."""
    for label, count in (("real", real), ("fake", fake)):
        (folder / label).mkdir(parents=True)
        for number in range(count):
            audio = voice(duration_s, label == "fake", label == "fake" and number % 2 == 1, number)
            write_audio(folder / label / f"{number}.wav", audio)
    return folder


def imported(model, labelled, out, source=None, **plan):
    source = Source(str(model), **source or {})
    return import_model(source, lambda: read_labelled(labelled), out, Plan(**plan), scripted_settings())
