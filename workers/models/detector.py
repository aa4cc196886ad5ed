"""What every detector offers. All else that the stages know of one is in its manifest."""

from typing import NamedTuple, Protocol

from earwitness_core.audio import Samples


class Outputs(NamedTuple):
    """One row for each window."""

    logits: Samples
    """Of fake, with a column for each of CONTENTS."""
    presence: Samples
    """The probability that each of CONTENTS is heard."""
    synthesis_embeddings: Samples
    """Unit vectors. A detector without that embedding gives no columns."""


class Detector(Protocol):
    name: str
    """The id in its manifest."""
    window_samples: int

    def run(self, windows: Samples) -> Outputs:
        """`windows` has shape (any, window_samples). Threads may call it at once. A failure is a ModelError."""
