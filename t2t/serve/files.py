"""Uploaded documents and their translations: which files are accepted, and where results wait.

Refusals are worded for a person at a web page, so they name no flag of the command.
"""

import asyncio
import json
import mimetypes
import re
import secrets
from pathlib import PurePath

from starlette.exceptions import HTTPException

from t2t.errors import UserError
from t2t.localize.documents import ENDINGS, Format
from t2t.runtime.streams import codec_of, decode_text

_FORMAT_NAMES = {"text": "plain text", "markdown": "Markdown", "vtt": "WebVTT"}
_MEDIA = {"image": "an image", "audio": "a sound recording", "video": "a video"}
_BINARY = re.compile(r"\A%PDF-|[\0-\x06\x0e-\x19]")  # Text has none of these control characters.
_SNIFFED_BYTES = 8000  # As many as git reads to tell a binary file from text.
_SURROGATE = re.compile("[\ud800-\udfff]")
_KEPT_SECONDS = 600
SHUTTING_DOWN = "The server is shutting down. Send the file again soon."
_MAX_STORED_BYTES = (
    200_000_000  # Of all stored translations together. The oldest are dropped first.
)
_SECONDS_TO_FETCH = 2  # How long a shutdown waits for a client to fetch a new translation.


def list_formats() -> str:
    """Return a phrase that lists the translatable document formats with their file extensions."""
    endings: dict[str, list[str]] = {}
    for ending, format in ENDINGS.items():
        endings.setdefault(_FORMAT_NAMES.get(format, format.upper()), []).append(ending)
    *others, last = (f"{name} ({', '.join(each)})" for name, each in endings.items())
    return f"{', '.join(others)} and {last}"


def format_of(name: str) -> Format:
    """Return the document format for the extension of `name`. No extension means plain text."""
    if not (ending := PurePath(name).suffix.lower()):
        return "text"
    if ending not in ENDINGS:
        media = mimetypes.types_map.get(ending, "").partition("/")[0]
        raise _unsupported(f"{name} is {_MEDIA.get(media, f'a {ending} file')}")
    return ENDINGS[ending]


def decode_upload(content: bytes, name: str, encoding: str) -> str:
    """Decode an upload, refusing binary files. Without `encoding`, detect UTF-8, -16 or -32."""
    chosen = encoding or json.detect_encoding(content).removesuffix("-sig").upper()
    if _BINARY.search(content[:_SNIFFED_BYTES].decode(codec_of(chosen), "replace")):
        raise _unsupported(f"{name} is a binary file")
    try:
        text = decode_text(content, name, chosen, "Save it as UTF-8, and send it again.")
    except UserError as error:
        # UTF-16 or UTF-32 was only a guess. As it failed, the file is not text.
        if not encoding and chosen != "UTF-8":
            raise _unsupported(f"{name} is a binary file") from error
        raise
    if _SURROGATE.search(text):  # UTF-7 can spell half of a surrogate pair.
        raise UserError(f"{name} is not {chosen}.")
    return text


def _unsupported(what_it_is: str) -> UserError:
    return UserError(f"{what_it_is}, which cannot be translated. The formats are {list_formats()}.")


class Downloads:
    """Stores translated files until the client downloads them, as LibreTranslate's protocol needs.

    Each stays in memory for some minutes, under a token that nobody can guess.
    """

    def __init__(self) -> None:
        self._files: dict[str, tuple[str, bytes]] = {}
        self._about_to_be_fetched: set[str] = set()
        self.closed = asyncio.Event()

    def add(self, name: str, content: bytes) -> str:
        """Store a file, and return the token that fetches it."""
        if self.closed.is_set():
            raise HTTPException(503, SHUTTING_DOWN)
        token = secrets.token_urlsafe(24)
        self._files[token] = name, content
        self._about_to_be_fetched.add(token)
        loop = asyncio.get_running_loop()
        loop.call_later(_SECONDS_TO_FETCH, self._about_to_be_fetched.discard, token)
        loop.call_later(_KEPT_SECONDS, self._files.pop, token, None)
        while sum(len(stored) for _, stored in self._files.values()) > _MAX_STORED_BYTES:
            del self._files[next(iter(self._files))]
        return token

    def get(self, token: str) -> tuple[str, bytes]:
        if token not in self._files:
            raise HTTPException(
                404, f"No such file. A file is kept for {_KEPT_SECONDS // 60} minutes."
            )
        self._about_to_be_fetched.discard(token)
        return self._files[token]

    async def close(self) -> None:
        """Take no more files, and give clients a moment to fetch those that were just added."""
        self.closed.set()
        while self._about_to_be_fetched:
            await asyncio.sleep(0.05)
