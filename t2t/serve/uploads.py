"""Which uploaded files are translated. A refusal is worded for a person at a web page."""

import codecs
import json
import mimetypes
import re
from pathlib import PurePath

from t2t.errors import UserError
from t2t.localize.documents import ENDINGS, Format

_FORMAT_NAMES = {"text": "plain text", "markdown": "Markdown", "vtt": "WebVTT"}
_MEDIA = {"image": "an image", "audio": "a sound recording", "video": "a video"}
# Python has these codecs for its own purposes, and no file is saved in them.
_NOT_FOR_FILES = {"idna", "punycode", "raw-unicode-escape", "undefined", "unicode-escape"}
_BINARY = re.compile(r"\A%PDF-|[\0-\x06\x0e-\x19]")  # Text has none of these control characters.
_SNIFFED = 8000  # As many bytes as git reads to tell a binary file from text.


def list_formats() -> str:
    """The formats that can be translated, each with its endings."""
    endings: dict[str, list[str]] = {}
    for ending, format in ENDINGS.items():
        endings.setdefault(_FORMAT_NAMES.get(format, format.upper()), []).append(ending)
    *others, last = (f"{name} ({', '.join(each)})" for name, each in endings.items())
    return f"{', '.join(others)} and {last}"


def format_of(name: str) -> Format:
    """The format that a file's ending stands for. A file without an ending is plain text."""
    if not (ending := PurePath(name).suffix.lower()):
        return "text"
    if ending not in ENDINGS:
        media = mimetypes.types_map.get(ending, "").partition("/")[0]
        raise _unsupported(f"{name} is {_MEDIA.get(media, f'a {ending} file')}")
    return ENDINGS[ending]


def to_utf_8(data: bytes, name: str, encoding: str) -> bytes:
    """A text file's content in UTF-8. Without `encoding`, UTF-16 and UTF-32 are recognized."""
    codec = _codec(encoding) if encoding else json.detect_encoding(data)
    codec = codec.removesuffix("-sig")  # The translation keeps UTF-8's byte-order mark.
    if _BINARY.search(data[:_SNIFFED].decode(codec, "replace")):
        raise _unsupported(f"{name} is a binary file")
    try:
        return data.decode(codec).encode()
    except UnicodeDecodeError as error:
        if not encoding and codec != "utf-8":  # Its first bytes only looked like UTF-16 or UTF-32.
            raise _unsupported(f"{name} is a binary file") from error
        line = 1 + data[: error.start].decode(codec, "replace").count("\n")
        cause = f"{name}, line {line:,} is not {codec.upper()}."
        raise UserError(f"{cause} Save it as UTF-8, and send it again.") from error
    except UnicodeEncodeError as error:  # UTF-7 can spell half of a surrogate pair.
        raise UserError(f"{name} is not {codec.upper()}.") from error


def _codec(encoding: str) -> str:
    try:
        if (codec := codecs.lookup(encoding).name) in _NOT_FOR_FILES:
            raise LookupError(encoding)
        "".encode(codec)  # This refuses codecs such as zip, which are not for text.
    except (LookupError, ValueError) as error:
        examples = "Some that are: utf-8, utf-16, cp1252, shift_jis."
        raise UserError(f"{encoding!r} is not an encoding of text files. {examples}") from error
    return codec


def _unsupported(what_it_is: str) -> UserError:
    return UserError(f"{what_it_is}, which cannot be translated. The formats are {list_formats()}.")
