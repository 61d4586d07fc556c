"""Document formats. Each finds the text to translate, and leaves all else as it was."""

import importlib
from pathlib import PurePath
from typing import Literal, get_args

from t2t.errors import UserError
from t2t.localize.documents.document import Document

Format = Literal["text", "html", "markdown", "xliff", "po", "srt", "vtt", "json"]
ENDINGS: dict[str, Format] = {
    ".txt": "text",
    **dict.fromkeys([".html", ".htm", ".xhtml"], "html"),
    **dict.fromkeys([".md", ".markdown"], "markdown"),
    **dict.fromkeys([".xlf", ".xliff"], "xliff"),
    **dict.fromkeys([".po", ".pot"], "po"),
    ".srt": "srt",
    ".vtt": "vtt",
    **dict.fromkeys([".json", ".arb"], "json"),
}
_MODULES = {"text": "lines", "srt": "subtitles", "vtt": "subtitles"}
_AS_XLIFF = "Convert it to XLIFF, as Okapi's `tikal -x` does, translate that, and merge it back."
_AS_LINES = "To translate it line by line all the same, give --format text."
# Formats that are refused, with advice.
_UNSUPPORTED = {
    **dict.fromkeys(
        [".docx", ".doc", ".odt", ".rtf", ".pptx", ".odp", ".xlsx", ".ods", ".epub", ".idml"],
        f"Save it as HTML or as text. Or keep its layout: {_AS_XLIFF[0].lower()}{_AS_XLIFF[1:]}",
    ),
    **dict.fromkeys([".sdlxliff", ".mqxliff"], "Export it as plain XLIFF from its tool."),
    ".pdf": "Take its text out first, as with `pdftotext`.",
    **dict.fromkeys([".ass", ".ssa", ".ttml"], "Convert it to SRT or WebVTT, as with ffmpeg."),
    **dict.fromkeys(
        [".xml", ".tmx", ".yaml", ".yml", ".properties", ".resx", ".strings", ".csv", ".jsonl"]
        + [".tex", ".rst", ".adoc", ".mdx", ".ftl", ".ts", ".toml", ".ini", ".plist"],
        f"{_AS_XLIFF} {_AS_LINES}",
    ),
}


def format_of(name: str, asked: str | None = None) -> Format:
    """The format that was asked for, or else that of the file's ending. The default is text."""
    if asked is not None:
        if asked not in get_args(Format):
            raise UserError(f"{asked!r} is no format. These are: {', '.join(get_args(Format))}.")
        return asked  # type: ignore[return-value]
    ending = PurePath(name).suffix.lower()
    if way_round := _UNSUPPORTED.get(ending):
        raise UserError(f"{name} is {ending[1:].upper()}, which t2t cannot translate.\n{way_round}")
    return ENDINGS.get(ending, "text")


def refuse_binary(beginning: bytes, name: str) -> None:
    """Refuse a PDF or an office document that came without its ending, as through a pipe."""
    if beginning.startswith(b"%PDF-"):
        raise UserError(f"{name} is PDF, which t2t cannot translate.\n{_UNSUPPORTED['.pdf']}")
    if beginning.startswith(b"PK\3\4"):
        what = "a zip file, such as DOCX"
        raise UserError(f"{name} is {what}, which t2t cannot translate.\n{_UNSUPPORTED['.docx']}")


def read(text: str, format: Format, name: str, languages: tuple[str, str]) -> Document:
    """Parse a document, which is called `name` in messages. A format's library loads only now."""
    document = Document(text.removeprefix("\ufeff"), name, languages, format)
    importlib.import_module(f"{__name__}.{_MODULES.get(format, format)}").read(document)
    return document
