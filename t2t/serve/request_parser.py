"""Parsing a request's body, as JSON or as a form, and enforcing the limits on it."""

import asyncio
import json
import secrets
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from pydantic import ValidationError
from starlette.requests import Request
from starlette.types import Message

from t2t.serve.protocol import BaseRequest, FileRequest, HTTPError

JSON, FORM, MULTIPART = (
    "application/json",
    "application/x-www-form-urlencoded",
    "multipart/form-data",
)
UPLOAD_SECONDS, _LAST_SECONDS = 30, 2
_BYTES_A_CHARACTER = 12  # At worst: a pair of \\u escapes, or four bytes with percent signs.
_Asked = TypeVar("_Asked", bound=BaseRequest)


@dataclass(frozen=True)
class RequestParser:
    most_characters: int
    api_key: str | None
    most_file_bytes: int
    _uploads: set[asyncio.Timeout] = field(default_factory=set)

    async def read(self, request: Request, kind: type[_Asked]) -> _Asked:
        most_bytes = _BYTES_A_CHARACTER * self.most_characters + 4096
        if kind is FileRequest:
            most_bytes += self.most_file_bytes
        upload = asyncio.timeout(UPLOAD_SECONDS)
        try:
            async with upload:
                self._uploads.add(upload)
                question = await _parse(_limited(request, most_bytes), kind)
        except TimeoutError as error:
            raise HTTPError(408, "The body did not arrive in time.") from error
        finally:
            self._uploads.discard(upload)
        key = (question.api_key or "").encode()
        if self.api_key and not secrets.compare_digest(key, self.api_key.encode()):
            # Clients recognize these two errors by LibreTranslate's statuses and wording.
            if key:
                raise HTTPError(403, "Invalid API key")
            raise HTTPError(400, "Please contact the server operator to obtain an API key")
        if (count := question.characters) > self.most_characters:
            cause = f"The text has {count:,} characters, and the most is {self.most_characters:,}."
            raise HTTPError(413, f"{cause} Send it in parts.")
        if isinstance(question, FileRequest) and len(question.file) > self.most_file_bytes:
            raise HTTPError(413, f"The file is over {self.most_file_bytes:,} bytes.")
        return question

    def cut_uploads_short(self) -> None:
        """Give uploads only a moment more, because the server is shutting down."""
        for upload in self._uploads:
            if not upload.expired():
                upload.reschedule(asyncio.get_running_loop().time() + _LAST_SECONDS)


def _limited(request: Request, most_bytes: int) -> Request:
    received = 0

    def check(size: int) -> None:
        if size > most_bytes:
            raise HTTPError(413, f"The body is over {most_bytes:,} bytes. Send it in parts.")

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        check(received := received + len(message.get("body", b"")))
        return message

    check(int(request.headers.get("content-length", 0)))
    return Request(request.scope, receive)


async def _parse(request: Request, kind: type[_Asked]) -> _Asked:
    media_type = request.headers.get("content-type", FORM).partition(";")[0].strip().lower()
    if kind is FileRequest and media_type != MULTIPART:
        raise HTTPError(415, f"A file is sent as {MULTIPART}.")
    try:
        if media_type == JSON:
            question = kind.model_validate_json(body := await request.body())
            _single_values(json.loads(body, object_pairs_hook=list, parse_int=str), listed=None)
            return question
        if media_type == FORM:
            text = (await request.body()).decode()
            fields: Any = parse_qsl(text, keep_blank_values=True, errors="strict")
        elif media_type == MULTIPART:
            fields = await _multipart(request, takes_a_file=kind is FileRequest)
        else:
            raise HTTPError(415, f"The Content-Type should be {JSON}, {FORM} or {MULTIPART}.")
        return kind.model_validate(
            _single_values([*request.query_params.multi_items(), *fields], "q")
        )
    except UnicodeDecodeError as error:
        raise HTTPError(400, "The form is not in UTF-8.") from error
    except ValidationError as error:
        raise HTTPError(400, _cause(error, media_type)) from error


async def _multipart(request: Request, takes_a_file: bool) -> list[tuple[str, Any]]:
    """A form's fields. A file becomes two: its bytes, and its `name`."""
    fields: list[tuple[str, Any]] = []
    async with request.form(max_files=int(takes_a_file)) as form:
        for name, value in form.multi_items():
            if isinstance(value, str):
                fields.append((name, value))
            else:
                fields += [(name, await value.read()), ("name", value.filename or "")]
    return fields


def _single_values(fields: list[tuple[str, Any]], listed: str | None) -> dict[str, Any]:
    """Repeated values of the field `listed` become a list.

    Those of any other field must be equal.
    """
    grouped = defaultdict(list)
    for name, value in fields:
        grouped[name].append(value)
    for name, values in grouped.items():
        if name != listed and any(value != values[0] for value in values):
            raise HTTPError(400, f"{name[:40]} is given several values, and takes one.")
    return {
        name: values if name == listed and values[1:] else values[0]
        for name, values in grouped.items()
    }


def _cause(error: ValidationError, media_type: str) -> str:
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
