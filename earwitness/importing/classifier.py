"""Exports a transformers audio classifier, with its feature extractor, as one ONNX graph."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import transformers
from safetensors.torch import load_file
from torch import Tensor, nn

from earwitness.importing.front_ends import FRONT_ENDS
from earwitness.importing.source import PREPROCESSOR_FILE, SAFETENSORS, Found
from earwitness.training.export import to_onnx
from earwitness_core.audio import SAMPLE_RATE, Samples
from earwitness_core.errors import ModelError
from workers.models.onnx_session import first_line


class Classifier(nn.Module):
    """From waveforms to one or two logits. More labels become two: the real one, and all the others."""

    def __init__(self, found: Found, name: str, real_column: int | None) -> None:
        super().__init__()
        self._name, self._real_column = name, real_column
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        kind = str(found.preprocessor.get("feature_extractor_type", f"no extractor in a {PREPROCESSOR_FILE}"))
        if kind not in FRONT_ENDS:
            raise ModelError(f"{name} has {kind}; Earwitness can export {', '.join(FRONT_ENDS)}")
        try:
            with warnings.catch_warnings(action="ignore"):
                self._extractor = getattr(transformers, kind).from_dict(dict(found.preprocessor))
                self.front_end = FRONT_ENDS[kind](self._extractor)
            self.model, untrained = _load(found.path, found.config)
        except Exception as error:  # a foreign model can fail in any way
            raise ModelError(f"{name} cannot be loaded: {first_line(error)}") from error
        if untrained:
            raise ModelError(f"{name} has no weights for {', '.join(untrained[:3])}, so it would answer at random")

    def forward(self, clips: Tensor) -> Tensor:
        return self._from_features(self.front_end(clips))

    def export(self, samples: int) -> onnx.ModelProto:
        try:
            return to_onnx(self, samples, ["logits"])
        except Exception as error:
            cause = first_line(error.__cause__ if isinstance(error.__cause__, Exception) else error)
            raise ModelError(f"{self._name} cannot be exported to ONNX: {cause}") from error

    @torch.no_grad()
    def own_outputs(self, windows: Samples) -> np.ndarray:
        """Through transformers' own feature extractor."""
        features = self._extractor(list(windows), sampling_rate=SAMPLE_RATE, return_tensors="pt")
        return self._from_features(features[self.model.main_input_name]).numpy()

    def _from_features(self, features: Tensor) -> Tensor:
        logits: Tensor = self.model(features).logits
        if logits.shape[1] <= 2 or (real := self._real_column) is None:
            return logits
        others = torch.cat([logits[:, :real], logits[:, real + 1 :]], 1)
        return torch.stack([logits[:, real], others.logsumexp(1)], 1)


def _load(folder: Path, stated: dict[str, Any]) -> tuple[Any, list[str]]:
    """With the names of the weights that it lacks.

    transformers is given values and never the folder, in which a config can point it at pickles, adapters or kernels.
    """
    pointers = ("attn_implementation", "experts_implementation", "quantization_config", "transformers_weights")
    config = transformers.AutoConfig.for_model(
        **{key: value for key, value in stated.items() if not key.startswith("_") and key not in pointers}
    )
    architecture = transformers.MODEL_FOR_AUDIO_CLASSIFICATION_MAPPING.get(type(config), None)
    if architecture is None or architecture.__name__ != config.architectures[0]:
        raise ModelError(f"transformers has no audio classifier named {config.architectures[0]}")
    weights = {key: values for path in sorted(folder.glob(SAFETENSORS)) for key, values in load_file(path).items()}
    model, loading = architecture.from_pretrained(
        None,
        config=config,
        state_dict=weights,
        dtype=torch.float32,
        attn_implementation="eager",
        output_loading_info=True,
    )
    # That one only masks frames in training.
    return model.eval(), sorted(key for key in loading["missing_keys"] if not key.endswith("masked_spec_embed"))
