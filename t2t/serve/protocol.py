"""The server's requests and responses. The first three routes are LibreTranslate's."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, NonNegativeInt, ValidationInfo, field_validator

Language = Annotated[str, Field(min_length=1, max_length=60)]
Texts = Annotated[str | list[str], Field(description="A text, or in JSON a list of texts.")]


class HTTPError(Exception):
    """Ends a request with this status, and `{"error": cause}`."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class BaseRequest(BaseModel):
    q: Texts
    api_key: str | None = None

    @property
    def texts(self) -> list[str]:
        return [self.q] if isinstance(self.q, str) else self.q


class DetectRequest(BaseRequest):
    q: str


class TranslateRequest(BaseRequest):
    source: Annotated[Language, Field(description="The model's source language, or `auto`.")]
    target: Language
    format: Literal["text", "html"] = "text"
    alternatives: Annotated[NonNegativeInt, Field(description="At most the beam, less one.")] = 0

    @field_validator("format", "alternatives", mode="before")
    @classmethod
    def _empty_is_the_default(cls, value: object, field: ValidationInfo) -> object:
        if value in (None, ""):
            return cls.model_fields[str(field.field_name)].default
        return value.lower() if isinstance(value, str) else value


class PredictRequest(BaseRequest):
    target: Annotated[Language | None, Field(description="For a model that has several.")] = None


class AttentionRequest(BaseRequest):
    q: str
    target: Language
    sentence: NonNegativeInt = 0
    alternative: NonNegativeInt = 0


class Detection(BaseModel):
    language: str
    confidence: Annotated[float, Field(description="From 0 to 100.")]


class Translated(BaseModel):
    """A translation. If `q` is a list, so is each field."""

    translatedText: str | list[str]
    alternatives: list[str] | list[list[str]] | None = None
    detectedLanguage: Detection | list[Detection] | None = None


class Predicted(BaseModel):
    """A prediction. If `q` is a list, so is each field. Only a classifier gives probabilities."""

    prediction: str | list[str]
    probabilities: dict[str, float] | list[dict[str, float]] | None = None


class LanguageInfo(BaseModel):
    code: str
    name: str
    targets: list[str]


class FrontendSettings(BaseModel):
    """What LibreTranslate's clients ask before they offer a server to their users."""

    keyRequired: bool
    apiKeys: bool
    charLimit: int
    language: dict[str, dict[str, str]]
    frontendTimeout: int = 500
    suggestions: bool = False
    filesTranslation: bool = False
    supportedFilesFormat: list[str] = []


class Status(BaseModel):
    status: str


class Error(BaseModel):
    error: str
