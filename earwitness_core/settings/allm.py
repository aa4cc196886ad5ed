"""Settings of the audio language model."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, HttpUrl, JsonValue, SecretStr, field_validator, model_validator

from earwitness_core.settings.section import NameOrPath, Seconds, Section

_OWN_FIELDS = {"messages", "model", "stream"}


class AllmSettings(Section):
    model: NameOrPath | None = None
    """With `url`, the endpoint's name for its model. Without, a trained model's folder, or Qwen2.5-Omni's id or
    folder. The bundled small model if not set."""
    adapter: Path | None = None
    """A LoRA adapter for Qwen2.5-Omni, such as the ToolDF authors' checkpoint."""
    tooldf_checkout: Path | None = None
    """A copy of the ToolDF authors' repository, to take their prompt and tool schemas from."""
    tool_template: NameOrPath = "Qwen/Qwen2.5-0.5B-Instruct"
    """The model, by id or folder, whose chat template frames their schemas as they were framed in training."""
    comparison: Literal["pairwise", "knowledge", "simple", "none"] = "pairwise"
    """How a large model is shown the nearest exemplars. The small model gives no opinion of them."""
    timeout_s: Seconds = 45
    max_turns: Annotated[int, Field(ge=2, le=32)] = 8
    max_tokens: Annotated[int, Field(ge=16, le=32_768)] = 1024

    url: HttpUrl | None = None
    api_key: SecretStr | None = None
    request_fields: dict[str, JsonValue] = {}
    """Added to each request to `url`, in place of any of the same name. A null leaves that field out."""
    request_timeout_s: Seconds = 20
    retries: Annotated[int, Field(ge=0, le=10)] = 2
    concurrency: Annotated[int, Field(ge=1, le=256)] = 4
    calls_per_minute: Annotated[int, Field(ge=1, le=100_000)] = 120

    @field_validator("api_key")
    @classmethod
    def _fits_a_header(cls, key: SecretStr | None) -> SecretStr | None:
        text = key.get_secret_value().strip() if key else ""
        if not (text.isascii() and text.isprintable()):
            raise ValueError("a key is one line of ASCII text")
        return SecretStr(text) if text else None

    @field_validator("request_fields")
    @classmethod
    def _leaves_the_chat_alone(cls, fields: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if taken := sorted(_OWN_FIELDS & set(fields)):
            raise ValueError(f"{', '.join(taken)} cannot be set here")
        return fields

    @model_validator(mode="after")
    def _names_one_model(self) -> Self:
        if self.url and not self.model:
            raise ValueError("url needs model, the endpoint's name for its model")
        if self.url and self.url.username:
            raise ValueError("give the endpoint's key as api_key, not in url")
        if self.request_fields and not self.url:
            raise ValueError("request_fields needs url")
        if self.adapter and (self.url or not self.model):
            raise ValueError("adapter needs model, the Qwen2.5-Omni to load it into, and no url")
        if self.tooldf_checkout and not self.model:
            raise ValueError("tooldf_checkout needs model; the bundled one has its own prompt")
        return self
