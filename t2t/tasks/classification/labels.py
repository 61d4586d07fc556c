"""The tokenizer for classification, whose targets are labels."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence

from t2t.config.spec import OutputLayer
from t2t.data.text import Pair
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.errors import UserError
from t2t.runtime.console import notice_once

LABELS_FILE = "labels.json"
_FEW = 20


class Labels(Tokenizer):
    """A label is a target of one token, with no end token. The source has a text's tokenizer."""

    kind = "labels"
    has_end_token = False

    def __init__(self, text: Tokenizer, labels: Sequence[str]) -> None:
        self._text, self.labels = text, tuple(labels)
        listed = json.dumps(self.labels, ensure_ascii=False).encode()
        self.files = {**text.files, LABELS_FILE: listed}
        self.sha256 = hashlib.sha256(text.sha256.encode() + listed).hexdigest()
        self.size, self.start_id = text.size, text.start_id
        self.pad_id, self.end_id = text.pad_id, text.end_id
        self.input_layer, self.output_layer = text.input_layer, OutputLayer(self.labels)
        self._ids = {label: number for number, label in enumerate(self.labels)}

    @property
    def without_head(self) -> Tokenizer:
        return self._text

    @property
    def source(self) -> Tokenizer:
        return self._text.source

    @property
    def sides(self) -> tuple[Tokenizer, Tokenizer]:
        return self._text.sides[0], self

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Each label's id. A text that is not a label gets no token."""
        return [[self._ids[text]] if text in self._ids else [] for text in texts]

    def decode(self, ids: Sequence[int]) -> str:
        return self.labels[ids[0]]


def load(file: bytes, text: Tokenizer) -> Labels:
    return Labels(text, json.loads(file))


def labels_in(pairs: Iterable[Pair], where: object) -> list[str]:
    """The sorted labels of a training corpus. Fails if they do not look like classes."""
    counts = Counter(label for text, label in pairs if text and label)
    if len(counts) < 2:
        raise UserError(
            f"{where} has only one class: {listing(counts)}. A classifier needs two or more."
        )
    if len(counts) > max(_FEW, counts.total() / 2):
        raise UserError(
            f"{where} has {len(counts):,} labels for {counts.total():,} texts, such as "
            f"{next(iter(counts))[:60]!r}.\nThe text must come first and the label second. "
            "The corpus's `columns` picks others."
        )
    first, *others = counts
    if counts[first] == 1 and counts.total() > _FEW * len(others):
        raise UserError(
            f"In {where}, only the first row has the label {first!r}, so it may be a header.\n"
            "Name its two columns in data.source_lang and data.target_lang, or remove the row."
        )
    common = ", ".join(f"{label} ({count:,})" for label, count in counts.most_common(_FEW))
    notice_once(f"{len(counts):,} classes: {common}{', ...' if len(counts) > _FEW else '.'}")
    return sorted(counts)


def listing(labels: Iterable[str]) -> str:
    labels = list(labels)
    return ", ".join(map(repr, labels[:_FEW])) + (", ..." if labels[_FEW:] else "")
