"""What all sections of a config have in common."""

from typing import Annotated, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from t2t.config.roles import Role

Rate = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]


def _not_empty(name: str) -> str:
    """Refuse an empty name. pydantic's `min_length` would also refuse names that are not UTF-8."""
    if not name:
        raise ValueError("A name or a path is empty")
    return name


Name = Annotated[str, AfterValidator(_not_empty)]


class BaseConfig(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    usual_role: ClassVar[Role] = Role.STRUCTURE
    """The role of the section's keys that are not annotated with another."""
    keys_text: ClassVar[str] = ""
    """Explains an unknown key, in a file that is not a config."""

    @field_validator("*")
    @classmethod
    def _fits_32_bits(cls, value: object, field: ValidationInfo) -> object:
        if isinstance(value, int) and abs(value) >= 2**31:
            raise ValueError(f"{field.field_name} is over {2**31 - 1:,}, the limit for any count")
        return value
