"""What every section of the settings shares."""

from pathlib import Path
from typing import Annotated, Literal, get_origin

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from earwitness_core.places import with_home

Budget = Annotated[float, Field(ge=1e-6, le=0.2)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]
NameOrPath = Annotated[str, AfterValidator(with_home)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _keywords_in_any_case(cls, value: object, info: ValidationInfo) -> object:
        is_keyword = get_origin(cls.model_fields[str(info.field_name)].annotation) is Literal
        return value.lower() if is_keyword and isinstance(value, str) else value

    @field_validator("*")
    @classmethod
    def _home_in_paths(cls, value: object) -> object:
        if not isinstance(value, Path):
            return value
        if (expanded := with_home(value)).startswith("~"):
            raise ValueError("no user has the name that follows ~; your own home is ~/")
        return Path(expanded)
