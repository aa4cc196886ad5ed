"""What a model folder says of the third party's model that `earwitness import` put into it."""

import hashlib
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from earwitness_core.errors import ModelError
from earwitness_core.messages import digest
from earwitness_core.settings import Signature
from earwitness_core.vocabulary import BANDS, Band, Device, Role
from workers.models.calibration import Line
from workers.models.files import read_model_file
from workers.models.outside_network import OutsideNetwork

IMPORTED_FILE, GRAPH_FILE, WEIGHTS_FILE = "imported.json", "imported.onnx", "imported.onnx.data"


class Blend(BaseModel):
    """The speech logit that screening gives, from the imported network's and the host's."""

    imported: float
    host: float

    def __call__(self, imported: np.ndarray, host: np.ndarray) -> NDArray[np.float64]:
        return np.asarray(self.imported * imported + self.host * host, np.float64)


class Imported(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    format_version: Literal[1] = 1
    detector: str
    """The id in the folder's manifest."""
    name: str
    revision: str | None = None
    graph_digest: str
    role: Role
    host: str
    """The id of the network beside it, which hears contents, gives the embedding, and judges all but speech."""
    signature: Signature
    lines: Annotated[dict[Band, Line], Field(min_length=len(BANDS))]
    """Of the imported network alone."""
    blend: Blend

    def open_network(self, model_dir: Path, threads: int, device: Device, batch_size: int = 1) -> OutsideNetwork:
        if graph_digest(model_dir) != self.graph_digest:
            raise ModelError(f"{model_dir / GRAPH_FILE} is not the network that was calibrated; import it again")
        return OutsideNetwork(model_dir / GRAPH_FILE, self.name, self.signature, threads, device, batch_size)


def load_imported(model_dir: Path) -> Imported | None:
    path = model_dir / IMPORTED_FILE
    return read_model_file(Imported, path, lambda stored: stored) if path.exists() else None


def graph_digest(model_dir: Path) -> str:
    digests = []
    for path in (model_dir / GRAPH_FILE, *model_dir.glob(WEIGHTS_FILE)):
        try:
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        except OSError as error:
            raise ModelError(f"{path} cannot be loaded: {error.strerror}") from error
    return digest(*digests)
