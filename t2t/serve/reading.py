"""From a request's body, be it JSON or a form, to a question that is within the limits."""

import asyncio
import secrets
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from pydantic import ValidationError
from starlette.requests import Request
from starlette.types import Message

from t2t.serve.protocol import Question, Refusal

JSON, FORM, MULTIPART = (
    "application/json",
    "application/x-www-form-urlencoded",
    "multipart/form-data",
)
UPLOAD_SECONDS = 30
_BYTES_A_CHARACTER = 12  # At worst: a pair of \\u escapes, or four bytes with percent signs.
_Asked = TypeVar("_Asked", bound=Question)


@dataclass(frozen=True)
class Door:
    most_characters: int
    api_key: str | None

    @property
    def most_bytes(self) -> int:
        return _BYTES_A_CHARACTER * self.most_characters + 4096

    async def read(self, request: Request, kind: type[_Asked]) -> _Asked:
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                question = await _parse(self._limited(request), kind)
        except TimeoutError as error:
            raise Refusal(408, f"The body did not arrive in {UPLOAD_SECONDS} seconds.") from error
        given = (question.api_key or "").encode()
        if self.api_key and not secrets.compare_digest(given, self.api_key.encode()):
            raise Refusal(
                403, "The api_key is wrong." if given else "This server needs an api_key."
            )
        if (count := sum(len(text) or 1 for text in question.texts)) > self.most_characters:
            cause = f"q has {count:,} characters, and the most is {self.most_characters:,}."
            raise Refusal(413, f"{cause} Send it in parts.")
        return question

    def _limited(self, request: Request) -> Request:
        received = 0

        def check(size: int) -> None:
            if size > self.most_bytes:
                raise Refusal(413, f"The body is over {self.most_bytes:,} bytes. Send it in parts.")

        async def receive() -> Message:
            nonlocal received
            message = await request.receive()
            check(received := received + len(message.get("body", b"")))
            return message

        check(int(request.headers.get("content-length", 0)))
        return Request(request.scope, receive)


async def _parse(request: Request, kind: type[_Asked]) -> _Asked:
    media_type = request.headers.get("content-type", FORM).partition(";")[0].strip().lower()
    try:
        if media_type == JSON:
            return kind.model_validate_json(await request.body())
        if media_type == FORM:
            text = (await request.body()).decode()
            fields: Any = parse_qsl(text, keep_blank_values=True, errors="strict")
        elif media_type == MULTIPART:
            fields = await request.form(max_files=0)
        else:
            raise Refusal(415, f"The Content-Type should be {JSON}, {FORM} or {MULTIPART}.")
        return kind.model_validate({**request.query_params, **dict(fields)})
    except UnicodeDecodeError as error:
        raise Refusal(400, "The form is not in UTF-8.") from error
    except ValidationError as error:
        raise Refusal(400, _cause(error, media_type)) from error


def _cause(error: ValidationError, media_type: str) -> str:
    first, *others = error.errors(include_input=False)
    field = first["loc"][0] if first["loc"] else "The body"
    if first["type"] == "missing":
        return f"{field} is missing." + f" JSON needs Content-Type: {JSON}." * (media_type != JSON)
    if field == "q" and any(other["loc"][:1] == ("q",) for other in others):
        return "q should be a string, or a list of strings."
    return f"{field}: {first['msg']}."
