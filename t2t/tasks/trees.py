"""Penn Treebank trees: reading them from text and from treebanks, and scoring them.

The scores are labeled brackets by the rules of EVALB (Sekine and Collins 1997) with COLLINS.prm.
EVALB lets each tree's own tags say what is punctuation, and skips a sentence if the two disagree.
Here the reference tree's tags decide for both.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from t2t.data.formats import Block, CorpusFormat, ReadOptions, Row, in_blocks
from t2t.errors import UserError
from t2t.runtime.streams import raw_lines

OPEN, CLOSE = "(", ")"
_ROOTS = "", "TOP", "ROOT", "S1"
_EMPTY = "-NONE-"
# Only ASCII's white space separates tokens, because a word may hold a no-break space.
_TOKEN, _WORD = re.compile(r"[()]|[^()\s]+", re.ASCII), re.compile(r"\S+", re.ASCII)
_FUNCTION_TAGS = re.compile(r"(?<=[^-])[-=].*")
_COMMENT_STARTS = "*x*", "#", "%"
_TREES_PER_BLOCK = 10_000
_IGNORED_LABELS = {"TOP", ",", ":", "``", "''", "."}
_EQUIVALENT_LABELS = {"PRT": "ADVP"}
_SHORT_SENTENCE = 40  # The most words, with punctuation, of a sentence in `f1_up_to_40`.


class Tree(NamedTuple):
    """A parse tree, without its root, function tags and empty elements."""

    symbols: list[str]
    """The tree as Vinyals et al. (2015) linearize it: (S (NP DT NN )NP (VP VBZ )VP )S.

    Each part-of-speech tag stands for one word.
    """
    words: list[str]

    def __str__(self) -> str:
        words = iter(self.words)
        parts = (
            CLOSE
            if symbol[0] == CLOSE
            else f" {symbol}"
            if symbol[0] == OPEN
            else f" ({symbol} {next(words)})"
            for symbol in self.symbols
        )
        return f"(TOP{''.join(parts)})"


def words_of(sentence: str) -> list[str]:
    """The words of a tokenized sentence, with its parentheses escaped as -LRB- and -RRB-."""
    return _WORD.findall(sentence.replace(OPEN, "-LRB-").replace(CLOSE, "-RRB-"))


def parse_line(line: str, name: object, number: int) -> Tree:
    """Parse one line as a tree. Several trees on the line are joined into one."""
    line_trees = [tree for _, tree in read_trees([line], name, number)]
    return Tree(
        [s for tree in line_trees for s in tree.symbols],
        [w for tree in line_trees for w in tree.words],
    )


@dataclass
class _Bracket:
    """A bracket that has been opened and not yet closed."""

    label: str = ""
    word: str = ""
    has_children: bool = False
    symbols: list[str] = field(default_factory=list)


def read_trees(lines: Iterable[str], name: object, first: int = 1) -> Iterator[tuple[int, Tree]]:
    """Parse the bracketed trees in `lines`, and yield (first line number, tree) for each."""
    stack: list[_Bracket] = []
    words: list[str] = []
    begun = first

    def fault(line: int, what: str) -> UserError:
        return UserError(
            f"{name}, line {line:,}: {what}.\nA tree is written "
            "(S (NP (NN Rain)) (VP (VBZ falls))), and a bracket that is a word as -LRB- or -RRB-."
        )

    unclosed = "the tree that begins here is unbalanced, with a bracket that never closes"
    for number, line in enumerate(lines, first):
        for token in _TOKEN.findall(line) if stack or not line.startswith(_COMMENT_STARTS) else ():
            if token == OPEN:
                if not stack:
                    begun, words = number, []
                elif stack[-1].word or (stack[1:] and not stack[-1].label):
                    raise fault(begun, unclosed)
                else:
                    stack[-1].has_children = True
                stack.append(_Bracket())
            elif not stack:
                surplus = "the tree is unbalanced, with a closing bracket too many"
                raise fault(number, surplus if token == CLOSE else f"{token[:40]!r} is in no tree")
            elif token != CLOSE:
                node = stack[-1]
                if node.word or node.has_children:
                    raise fault(number, f"the word {token[:40]!r} has no tag of its own")
                node.label, node.word = (node.label, token) if node.label else (token, "")
            else:
                node = stack.pop()
                if not node.word and not node.has_children:
                    raise fault(number, f"the bracket ({node.label[:40]}) holds no word")
                symbols = _symbols_of_closed(node, words, is_outermost=not stack)
                if stack:
                    stack[-1].symbols += symbols
                elif words:
                    yield begun, Tree(symbols, words)
    if stack:
        raise fault(begun, unclosed)


def _symbols_of_closed(bracket: _Bracket, words: list[str], is_outermost: bool) -> list[str]:
    """Return the linearized symbols of a fully parsed bracket, and append its word to `words`."""
    if bracket.word and bracket.label != _EMPTY:
        words.append(bracket.word)
        return [bracket.label]
    if not bracket.symbols or (is_outermost and bracket.label in _ROOTS):
        return bracket.symbols
    label = _FUNCTION_TAGS.sub("", bracket.label)
    return [OPEN + label, *bracket.symbols, CLOSE + label]


class TreebankFormat(CorpusFormat):
    """Reads a treebank as pairs of a tokenized sentence and its tree on one line."""

    is_text = False

    @property
    def name(self) -> str:
        return "trees"

    def blocks(
        self, files: tuple[Path, ...], options: ReadOptions, as_text: Iterator[Block]
    ) -> Iterator[Block]:
        rows = (
            _rows_of_two_files(as_text, files[1])
            if files[1:]
            else _rows_of_treebank(files[0], options)
        )
        return in_blocks(rows, files[0], _TREES_PER_BLOCK, is_verbatim=True)


def _rows_of_treebank(path: Path, request: ReadOptions) -> Iterator[Row]:
    for line, tree in read_trees(raw_lines(path, request.encoding), path):
        yield line, " ".join(tree.words), str(tree)


def _rows_of_two_files(blocks: Iterable[Block], path: Path) -> Iterator[Row]:
    """Yield (line number, sentence, tree) from parallel files. `path` is the file of trees."""
    for block in blocks:
        for line, sentence, text in zip(block.lines, block.sources, block.targets, strict=True):
            words, tree = words_of(sentence), parse_line(text, path, line)
            if len(words) != len(tree.words):
                raise UserError(
                    f"{path}, line {line:,}: the tree has {len(tree.words)} words, but that line "
                    f"of {block.file} has {len(words)}."
                )
            if words:
                yield line, " ".join(words), str(tree)


@dataclass(frozen=True)
class BracketScores:
    """A parser's scores, in percent."""

    f1: float
    precision: float
    recall: float
    exact_match: float
    tag_accuracy: float
    f1_up_to_40: float
    """The F1 of the sentences with at most 40 words."""
    lines_up_to_40: int
    lines: int

    def rows(self) -> list[tuple[str, float, str]]:
        """Return a (name, value, note) row for each line of scores that `t2t eval` prints."""
        return [
            ("F1", self.f1, f"precision {self.precision:.2f}, recall {self.recall:.2f}"),
            ("", self.f1_up_to_40, f"on the {self.lines_up_to_40:,} of up to 40 words"),
            ("exact", self.exact_match, ""),
            ("tags", self.tag_accuracy, ""),
        ]


class Counts(NamedTuple):
    """Counts of brackets and tags from comparing a predicted tree with the `right` (gold) tree."""

    matched: int
    right: int
    predicted: int
    words: int
    """The number of words, not counting punctuation."""
    matched_tags: int


def count_matches(predicted: Tree, right: Tree) -> Counts:
    """Count the brackets and tags that a predicted tree shares with the `right` (gold) tree."""
    tags = list(zip(_tags(predicted), _tags(right), strict=True))
    is_counted = [tag not in _IGNORED_LABELS for _, tag in tags]
    ours, theirs = _spans(predicted, is_counted), _spans(right, is_counted)
    matched_tags = sum(
        predicted_tag == tag for predicted_tag, tag in tags if tag not in _IGNORED_LABELS
    )
    return Counts(
        (ours & theirs).total(), theirs.total(), ours.total(), sum(is_counted), matched_tags
    )


def score_trees(predicted: Sequence[Tree], right: Sequence[Tree]) -> BracketScores:
    each = np.array([count_matches(*pair) for pair in zip(predicted, right, strict=True)])
    short = each[[len(tree.words) <= _SHORT_SENTENCE for tree in right]]
    whole, of_short = (Counts(*rows.sum(axis=0).tolist()) for rows in (each, short))
    is_exact = (each[:, 0] == each[:, 1]) & (each[:, 0] == each[:, 2])
    return BracketScores(
        f1=_f1(whole),
        precision=_percent(whole.matched, whole.predicted),
        recall=_percent(whole.matched, whole.right),
        exact_match=_percent(int(is_exact.sum()), len(each)),
        tag_accuracy=_percent(whole.matched_tags, whole.words),
        f1_up_to_40=_f1(of_short),
        lines_up_to_40=len(short),
        lines=len(each),
    )


def _tags(tree: Tree) -> list[str]:
    return [symbol for symbol in tree.symbols if symbol[0] not in (OPEN, CLOSE)]


def _spans(tree: Tree, is_counted: list[bool]) -> Counter[tuple[str, int, int]]:
    """Count a tree's brackets by (label, start, end). Word positions skip the punctuation."""
    spans: Counter[tuple[str, int, int]] = Counter()
    starts, place, words = [], 0, iter(is_counted)
    for symbol in tree.symbols:
        if symbol[0] == OPEN:
            starts.append(place)
        elif symbol[0] != CLOSE:
            place += next(words)
        elif (start := starts.pop()) < place and (label := symbol[1:]) not in _IGNORED_LABELS:
            spans[_EQUIVALENT_LABELS.get(label, label), start, place] += 1
    return spans


def _f1(counts: Counts) -> float:
    return _percent(2 * counts.matched, counts.right + counts.predicted)


def _percent(part: int, whole: int) -> float:
    return 100 * part / whole if whole else 0.0
