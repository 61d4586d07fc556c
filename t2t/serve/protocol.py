"""The server's requests and responses. The first three routes are LibreTranslate's."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, NonNegativeInt, ValidationInfo, field_validator
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import from_json

from t2t.localize.documents import Format

Language = Annotated[str, Field(min_length=1, max_length=60)]
Texts = Annotated[str | list[str], Field(description="A text, or in JSON a list of texts.")]


class HTTPError(Exception):
    """Ends a request with this status, and `{"error": cause}`."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class BaseRequest(BaseModel):
    api_key: str | None = None

    @property
    def characters(self) -> int:
        """How much text it has, for the server's limit."""
        return 0


class TextRequest(BaseRequest):
    q: Texts

    @property
    def texts(self) -> list[str]:
        return [self.q] if isinstance(self.q, str) else self.q

    @property
    def characters(self) -> int:
        return sum(len(text) or 1 for text in self.texts)


class BetweenLanguages(BaseRequest):
    source: Annotated[Language, Field(description="A code from /languages, or `auto`.")]
    target: Annotated[Language, Field(description="One of the source's targets in /languages.")]
    glossary: Annotated[
        dict[str, str | list[str]] | list[tuple[str, str]] | None,
        Field(
            description="Terms with their translations, as an object or as pairs. In a form, JSON."
        ),
    ] = None

    @property
    def detects(self) -> bool:
        return self.source.lower() == "auto"

    @field_validator("glossary", mode="before")
    @classmethod
    def _from_a_form(cls, value: object) -> object:
        return from_json(value or "null") if isinstance(value, str) else value


class DetectRequest(TextRequest):
    q: str


class TranslateRequest(BetweenLanguages, TextRequest):
    format: Format = "text"
    alternatives: Annotated[NonNegativeInt, Field(description="At most the beam, less one.")] = 0

    @field_validator("format", "alternatives", mode="before")
    @classmethod
    def _empty_is_the_default(cls, value: object, field: ValidationInfo) -> object:
        if value in (None, ""):
            return cls.model_fields[str(field.field_name)].default
        return value.lower() if isinstance(value, str) else value


class FileRequest(BetweenLanguages):
    file: Annotated[bytes, Field(description="The document. Its name's ending gives its format.")]
    name: SkipJsonSchema[str] = ""
    format: Annotated[Format | Literal[""], Field(description="In place of the ending's.")] = ""
    encoding: Annotated[str, Field(max_length=60, description="If it is not Unicode.")] = ""


class PredictRequest(TextRequest):
    target: Annotated[Language | None, Field(description="For a model that has several.")] = None


class SentencesRequest(TextRequest, BetweenLanguages):
    q: str
    alternatives: NonNegativeInt = 0


class ModelText(BaseModel):
    """A sentence as the model read or wrote it."""

    text: str
    labels: dict[str, str] = {}
    """The user's own words for those that the model has in another form, such as stand-ins."""


class AttentionRequest(BetweenLanguages):
    read: ModelText
    written: ModelText

    @property
    def characters(self) -> int:
        return len(self.read.text)


class Detection(BaseModel):
    language: str
    confidence: Annotated[float, Field(description="From 0 to 100.")]


class LeftSegment(BaseModel):
    line: int
    reason: str


class Segments(BaseModel):
    """How many of a document's segments were translated, and which were left as they were."""

    translated: int
    left: list[LeftSegment]


class Translated(BaseModel):
    """A translation. If `q` is a list, so is each field."""

    translatedText: str | list[str]
    alternatives: list[str] | list[list[str]] | None = None
    detectedLanguage: Detection | list[Detection] | None = None
    warnings: Annotated[
        list[str] | list[list[str]] | None, Field(description="Lines to check, if there are any.")
    ] = None
    segments: Annotated[
        Segments | list[Segments] | None, Field(description="If any segment was left as it was.")
    ] = None


class TranslatedFile(BaseModel):
    translatedFileUrl: Annotated[str, Field(description="Where to fetch it within ten minutes.")]
    detectedLanguage: Detection | None = None
    warnings: list[str] | None = None
    segments: Segments
    summary: Annotated[str, Field(description="`segments` in words.")]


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
    filesTranslation: bool
    supportedFilesFormat: list[str]
    fileFormats: Annotated[str, Field(description="The formats' names, for a person to read.")]
    fileByteLimit: int


class Status(BaseModel):
    status: str


class Error(BaseModel):
    error: str
