"""The command-line options that describe a corpus, and their conversion to `data` settings."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from t2t.errors import UserError
from t2t.runtime.console import notice

From = Annotated[
    str | None,
    Option(
        "--from",
        metavar="LANGUAGE",
        help="The source language, such as en, en-US or English, or its column's header.",
    ),
]
To = Annotated[
    str | None,
    Option(
        "--to",
        metavar="LANGUAGE",
        help="The target language, or its column's header. Several, as in de,fr, share one model.",
    ),
]
Source = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="A file of source sentences, one a line. With --target, it replaces CORPUS.",
    ),
]
Target = Annotated[
    Path | None,
    Option(metavar="FILE", help="A file with the translation of each line of --source."),
]
Columns = Annotated[
    str | None, Option(metavar="A,B", help="The source's and target's column, by number or header.")
]
Delimiter = Annotated[
    str | None,
    Option(
        metavar="CHARACTER", help="The character between a table's columns, such as ';' or tab."
    ),
]
NoLanguageCheck = Annotated[
    bool,
    Option("--no-language-check", help="Read the corpus even if it looks like other languages."),
]
Valid = Annotated[str | None, Option(metavar="CORPUS", help="The validation data.")]
Test = Annotated[str | None, Option(metavar="CORPUS", help="The test data.")]


@dataclass(frozen=True)
class Reading:
    """The command-line flags that say how to read a corpus. Converts them to config settings."""

    source_lang: str | None
    target_lang: str | None
    columns: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    no_language_check: bool = False
    both_ways: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether no language, direction, column, encoding or delimiter flag was given."""
        languages = self.source_lang, self.target_lang, self.both_ways
        return not any([*languages, self.columns, self.encoding, self.delimiter])

    @property
    def overrides(self) -> list[str]:
        """The KEY=VALUE override for --no-language-check, in a list that is empty without it."""
        return ["data.check_languages=false"] if self.no_language_check else []

    def data(
        self,
        names: list[str],
        source: Path | None,
        target: Path | None,
        weights: list[float] | None = None,
        **scored: str | None,
    ) -> dict[str, Any]:
        """Build a config's `data` section: the languages, `train`, and any `valid` and `test`."""
        from t2t.data.file_names import language_of
        from t2t.text import languages

        if (source is None) != (target is None):
            raise UserError("--source and --target go together. Give both.")
        spellings, parts = [self.source_lang, self.target_lang], list(map(self.files, names))
        if source and target:
            parts.insert(
                0, {"source": str(source), "target": str(target), "encoding": self.encoding}
            )
            if not names:
                spellings[0] = spellings[0] or language_of(source) or "source"
                spellings[1] = spellings[1] or language_of(target) or "target"
                if {"source", "target"} & set(spellings):
                    notice(
                        "The files' names do not tell both languages. Give --from and --to, so "
                        "that cleaning can check the text, BLEU can pick its tokenizer, and the "
                        "model records its languages."
                    )
        if not parts:
            raise UserError("Name a corpus, with --from and --to; or give --source and --target.")
        if not (spellings[0] and spellings[1]):
            raise UserError(f"Say which languages of {names[0]} to read, with --from and --to.")
        is_one_language = spellings[0] == spellings[1] and not languages.listed(spellings[0])[1:]
        if names and is_one_language and not self.columns:
            raise UserError(
                f"--from and --to are both {spellings[0]}.\n"
                "Give two languages, two regions such as en-US and en-GB, or --columns."
            )
        if weights and len(weights) != len(parts):
            raise UserError(f"Give --weight once for each of the {len(parts)} corpora, in order.")
        for part, weight in zip(parts, weights or [], strict=False):
            part["weight"] = weight
        sources, targets = (map(languages.tag, languages.listed(side or "")) for side in spellings)
        directions = list(product(sources, targets))
        if directions[1:]:  # Drop pairs such as en-en from --from en,de,fr --to en,de,fr.
            directions = [pair for pair in directions if pair[0] != pair[1]]
        directions += [(target, source) for source, target in directions if self.both_ways]
        data: dict[str, Any] = {
            "source_lang": directions[0][0],
            "target_lang": directions[0][1],
            "train": parts if len(parts) > 1 else parts[0],
        }
        if directions[1:]:
            data["directions"] = list(dict.fromkeys(directions))
        if self.no_language_check:
            data["check_languages"] = False
        return data | {split: self._scored(name) for split, name in scored.items() if name}

    def files(self, name: str) -> dict[str, Any]:
        """Build the config entry for the corpus `name`: path, encoding, columns and delimiter."""
        delimiter = "\t" if self.delimiter in ("tab", "\\t") else self.delimiter
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n '):
            raise UserError(
                f"--delimiter is {delimiter!r}. Give one character, such as ';', or tab."
            )
        how = {"encoding": self.encoding, "columns": self._columns(), "delimiter": delimiter}
        return {"path": name} | {key: value for key, value in how.items() if value}

    def _scored(self, name: str) -> str | dict[str, Any]:
        from t2t.config import held_out

        return name if held_out(name) is not None else self.files(name)

    def _columns(self) -> list[str] | None:
        """Return the two table columns to read, or None to let the reader find them.

        Without --columns, values of --from and --to that are not language tags, such as "English",
        may serve as the column headers.
        """
        from t2t.text import languages

        if self.columns:
            columns = [column.strip() for column in self.columns.split(",")]
            if len(set(columns)) != 2 or len(columns) != 2 or {"", "0"} & set(columns):
                raise UserError(
                    f"--columns is {self.columns!r}. Give two, by header or from 1 up: 2,3."
                )
            return columns
        spellings = [spelling for spelling in (self.source_lang, self.target_lang) if spelling]
        is_one_pair = [len(languages.listed(spelling)) for spelling in spellings] == [1, 1]
        are_tags = spellings == list(map(languages.tag, spellings))
        return spellings if is_one_pair and not are_tags else None
