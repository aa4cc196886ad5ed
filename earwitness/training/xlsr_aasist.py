"""The papers' expert, XLS-R with AASIST, trained on speech and exported as an outside expert.

Run as a module, it rewrites the graph without weights that `earwitness bench` times.
"""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import numpy as np
import onnx
import torch
import yaml
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from transformers import Wav2Vec2Config, Wav2Vec2Model

from earwitness.benchmark import baseline
from earwitness.logistic import balanced_weights, fit_logistic
from earwitness.parallel import ordered_map, usable_cores
from earwitness.training.aasist import Aasist
from earwitness.training.corpus.manifest import Recording
from earwitness.training.examples import Augmentation, Renderer, sampling_weights
from earwitness.training.export import to_onnx
from earwitness.training.fit import Loss, training_device
from earwitness.training.layers import unit_level
from earwitness_core.settings import OutsideExpertSettings
from streamer.media.decode import read_mono
from workers.models.outside_expert import OutsideExpert


class XlsrAasist(nn.Module):
    def __init__(self, encoder: Wav2Vec2Model) -> None:
        super().__init__()
        self.encoder, self.back_end = encoder, Aasist(encoder.config.hidden_size)

    @classmethod
    def pretrained(cls, name: str) -> Self:
        return cls(
            Wav2Vec2Model.from_pretrained(name, apply_spec_augment=False, layerdrop=0.0, attn_implementation="eager")
        )

    def forward(self, clips: Tensor) -> Tensor:
        logit: Tensor = self.back_end(self.encoder(unit_level(clips)).last_hidden_state)
        return logit


def loss_on(training: Sequence[Recording], batch_size: int) -> Loss:
    speech = [row for row in training if row.domain == "speech"]
    beds = [row for row in training if row.domain in ("music", "sound")]
    renderer, weights = Renderer([*speech, *beds], Augmentation()), sampling_weights(speech)

    def example(rng: np.random.Generator) -> tuple[np.ndarray, bool]:
        while True:
            audio, crops = renderer.render(int(rng.choice(len(speech), p=weights)), rng)
            if len(crops):
                return np.resize(audio, baseline.WINDOW_SAMPLES), crops["fake"][0]

    def loss_of(model: nn.Module, step: int, rng: np.random.Generator) -> Tensor:
        columns = zip(*ordered_map(example, rng.spawn(batch_size), usable_cores()), strict=True)
        clips, fake = (torch.from_numpy(np.array(column, np.float32)).to(training_device()) for column in columns)
        return binary_cross_entropy_with_logits(model(clips)[:, 0], fake)

    return loss_of


def publish(expert: XlsrAasist, dev: Sequence[Recording], out: Path) -> None:
    """Writes the graph, and a settings file that declares it with a calibration fitted on `dev`."""
    folder = out / "model"
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(to_onnx(expert, baseline.WINDOW_SAMPLES, ["logit"]), folder / "xlsr-aasist.onnx")
    settings = OutsideExpertSettings(
        model=str(folder.resolve()), input_samples=baseline.WINDOW_SAMPLES, positive="fake"
    )
    exported = OutsideExpert.declared(settings, usable_cores())
    speech = [row for row in dev if row.domain == "speech"]
    design = [(exported.log_odds(read_mono(row.path, max_s=4)), 1) for row in speech]
    fake = [row.is_fake for row in speech]
    slope, bias = fit_logistic(design, fake, balanced_weights(fake), precision=(1, 0)).coefficients.tolist()
    fitted = {"slope": max(1e-3, slope), "bias": bias}
    (folder / "settings.yaml").write_text(
        yaml.safe_dump({"investigate": {"expert": settings.model_dump(exclude_defaults=True) | fitted}})
    )


def write_benchmark_graph() -> None:
    xlsr_300m = Wav2Vec2Config(
        hidden_size=1024,
        num_hidden_layers=24,
        num_attention_heads=16,
        intermediate_size=4096,
        conv_bias=True,
        feat_extract_norm="layer",
        do_stable_layer_norm=True,
        attn_implementation="eager",
    )
    proto = to_onnx(XlsrAasist(Wav2Vec2Model(xlsr_300m)), baseline.WINDOW_SAMPLES, ["logit"])
    with TemporaryDirectory() as folder:
        path = Path(folder) / baseline.GRAPHS["float32"].name
        onnx.save(proto, path, save_as_external_data=True, location=baseline.WEIGHTS_NAME, size_threshold=2048)
        baseline.GRAPHS["float32"].write_bytes(path.read_bytes())


if __name__ == "__main__":
    write_benchmark_graph()
