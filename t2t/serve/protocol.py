"""The bodies of the server's requests and responses, and parsing a request within the limits.

/translate, /translate_file, /detect, /languages and /frontend/settings follow LibreTranslate.
"""

import asyncio
import json
import secrets
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import parse_qsl

from pydantic import (
    BaseModel,
    Field,
    NonNegativeInt,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import from_json
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message

from t2t.localize.documents import Format

Language = Annotated[str, Field(min_length=1, max_length=60)]
Texts = Annotated[str | list[str], Field(description="A text, or in JSON a list of texts.")]
JSON, FORM, MULTIPART = (
    "application/json",
    "application/x-www-form-urlencoded",
    "multipart/form-data",
)
UPLOAD_SECONDS, _UPLOAD_SECONDS_AT_SHUTDOWN = 30, 2
# The most bytes that one character takes in a body: two JSON escapes, or four percent-encoded
# bytes.
_BYTES_PER_CHARACTER = 12
_Body = TypeVar("_Body", bound="BaseRequest")


class BaseRequest(BaseModel):
    api_key: str | None = None

    @property
    def characters(self) -> int:
        """The length of the request's text, which counts against the server's limit."""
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
        """Whether the server must detect the source language."""
        return self.source.lower() == "auto"

    @field_validator("glossary", mode="before")
    @classmethod
    def _from_a_form(cls, value: object) -> object:
        return from_json(value or "null") if isinstance(value, str) else value


class DetectRequest(TextRequest):
    q: str


class TranslateRequest(BetweenLanguages, TextRequest):
    format: Format = "text"
    alternatives: Annotated[
        NonNegativeInt, Field(description="How many. At most the beam minus one.")
    ] = 0

    @field_validator("format", "alternatives", mode="before")
    @classmethod
    def _empty_is_the_default(cls, value: object, field: ValidationInfo) -> object:
        if value in (None, ""):
            return cls.model_fields[str(field.field_name)].default
        return value.lower() if isinstance(value, str) else value


class FileRequest(BetweenLanguages):
    file: Annotated[bytes, Field(description="The document. Its name's ending gives its format.")]
    name: SkipJsonSchema[str] = ""
    format: Annotated[Format | Literal[""], Field(description="Overrides the name's ending.")] = ""
    encoding: Annotated[
        str, Field(max_length=60, description="For a file that is not Unicode.")
    ] = ""


class PredictRequest(TextRequest):
    target: Annotated[Language | None, Field(description="For a model that has several.")] = None


class SentencesRequest(TextRequest, BetweenLanguages):
    q: str
    alternatives: NonNegativeInt = 0


class ModelText(BaseModel):
    """A sentence as the model read or wrote it."""

    text: str
    labels: dict[str, str] = {}
    """Maps each word that the model saw in another form, such as a placeholder, to the original."""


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
    """The response of /translate. If the request's `q` is a list, each field is a list too."""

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
    """The response of /frontend/settings: the server's limits, for LibreTranslate's clients."""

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


@dataclass(frozen=True)
class RequestParser:
    """Reads a body as JSON or as a form, and enforces the API key and the limits on size."""

    max_characters: int
    api_key: str | None
    max_file_bytes: int
    _uploads: set[asyncio.Timeout] = field(default_factory=set)

    async def read(self, request: Request, kind: type[_Body]) -> _Body:
        max_bytes = _BYTES_PER_CHARACTER * self.max_characters + 4096
        if kind is FileRequest:
            max_bytes += self.max_file_bytes
        upload = asyncio.timeout(UPLOAD_SECONDS)
        try:
            async with upload:
                self._uploads.add(upload)
                parsed = await _parse(_limit_body(request, max_bytes), kind)
        except TimeoutError as error:
            raise HTTPException(408, "The body did not arrive in time.") from error
        finally:
            self._uploads.discard(upload)
        key = (parsed.api_key or "").encode()
        if self.api_key and not secrets.compare_digest(key, self.api_key.encode()):
            # Clients recognize these two errors by LibreTranslate's statuses and wording.
            if key:
                raise HTTPException(403, "Invalid API key")
            raise HTTPException(400, "Please contact the server operator to obtain an API key")
        if (count := parsed.characters) > self.max_characters:
            cause = f"The text has {count:,} characters, and the most is {self.max_characters:,}."
            raise HTTPException(413, f"{cause} Send it in parts.")
        if isinstance(parsed, FileRequest) and len(parsed.file) > self.max_file_bytes:
            raise HTTPException(413, f"The file is over {self.max_file_bytes:,} bytes.")
        return parsed

    def cut_uploads_short(self) -> None:
        """Shorten the timeout of request bodies that are still arriving, at server shutdown."""
        for upload in self._uploads:
            if not upload.expired():
                upload.reschedule(asyncio.get_running_loop().time() + _UPLOAD_SECONDS_AT_SHUTDOWN)


def _limit_body(request: Request, max_bytes: int) -> Request:
    received = 0

    def check(size: int) -> None:
        if size > max_bytes:
            raise HTTPException(413, f"The body is over {max_bytes:,} bytes. Send it in parts.")

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        check(received := received + len(message.get("body", b"")))
        return message

    check(int(request.headers.get("content-length", 0)))
    return Request(request.scope, receive)


async def _parse(request: Request, kind: type[_Body]) -> _Body:
    media_type = request.headers.get("content-type", FORM).partition(";")[0].strip().lower()
    if kind is FileRequest and media_type != MULTIPART:
        raise HTTPException(415, f"A file is sent as {MULTIPART}.")
    try:
        if media_type == JSON:
            parsed = kind.model_validate_json(body := await request.body())
            _single_values(json.loads(body, object_pairs_hook=list, parse_int=str), listed=None)
            return parsed
        if media_type == FORM:
            text = (await request.body()).decode()
            fields: Any = parse_qsl(text, keep_blank_values=True, errors="strict")
        elif media_type == MULTIPART:
            fields = await _multipart(request, takes_a_file=kind is FileRequest)
        else:
            raise HTTPException(415, f"The Content-Type should be {JSON}, {FORM} or {MULTIPART}.")
        return kind.model_validate(
            _single_values([*request.query_params.multi_items(), *fields], "q")
        )
    except UnicodeDecodeError as error:
        raise HTTPException(400, "The form is not in UTF-8.") from error
    except ValidationError as error:
        raise HTTPException(400, _explain(error, media_type)) from error


async def _multipart(request: Request, takes_a_file: bool) -> list[tuple[str, Any]]:
    """Return a multipart form's (field, value) pairs. A file gives its bytes and a `name` field."""
    fields: list[tuple[str, Any]] = []
    async with request.form(max_files=int(takes_a_file)) as form:
        for name, value in form.multi_items():
            if isinstance(value, str):
                fields.append((name, value))
            else:
                fields += [(name, await value.read()), ("name", value.filename or "")]
    return fields


def _single_values(fields: list[tuple[str, Any]], listed: str | None) -> dict[str, Any]:
    """Turn (name, value) pairs into a dict. Only the field named `listed` may hold many values."""
    grouped = defaultdict(list)
    for name, value in fields:
        grouped[name].append(value)
    for name, values in grouped.items():
        if name != listed and any(value != values[0] for value in values):
            raise HTTPException(400, f"{name[:40]} is given several values, and takes one.")
    return {
        name: values if name == listed and values[1:] else values[0]
        for name, values in grouped.items()
    }


def _explain(error: ValidationError, media_type: str) -> str:
    first, *others = error.errors(include_input=False)
    name = first["loc"][0] if first["loc"] else "The body"
    if first["type"] == "missing":
        hint = "" if media_type == JSON else f" JSON needs Content-Type: {JSON}."
        return f"{name} is missing.{hint}"
    if name == "q" and any(other["loc"][:1] == ("q",) for other in others):
        return "q should be a string, or a list of strings."
    if name == "glossary":
        return "glossary should be JSON: an object from terms to translations, or a list of pairs."
    return f"{name}: {first['msg']}."
