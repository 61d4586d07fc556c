"""What all sections of a config have in common."""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

Rate = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Name = Annotated[str, Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )
    keys_text: ClassVar[str] = ""
    """Explains an unknown key, in a file that is not a config."""

    @field_validator("*")
    @classmethod
    def _fits_32_bits(cls, value: Any, field: ValidationInfo) -> Any:
        if isinstance(value, int) and abs(value) >= 2**31:
            raise ValueError(f"{field.field_name} is over {2**31 - 1:,}, the limit for any count")
        return value
