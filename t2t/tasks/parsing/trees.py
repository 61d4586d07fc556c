"""Reading Penn Treebank trees, each held as a list of words and a list of brackets and tags."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from t2t.errors import UserError

OPEN, CLOSE = "(", ")"
_ROOTS = "", "TOP", "ROOT", "S1"
_EMPTY = "-NONE-"
# Only ASCII's white space parts tokens: a word may hold a no-break space.
_TOKEN, _WORD = re.compile(r"[()]|[^()\s]+", re.ASCII), re.compile(r"\S+", re.ASCII)
_FUNCTION_TAGS = re.compile(r"(?<=[^-])[-=].*")
_COMMENTS = "*x*", "#", "%"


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


def on_line(line: str, name: object, number: int) -> Tree:
    """Parse one line as a tree. Several trees on the line are joined into one."""
    line_trees = [tree for _, tree in read([line], name, number)]
    return Tree(
        [s for tree in line_trees for s in tree.symbols],
        [w for tree in line_trees for w in tree.words],
    )


@dataclass
class _Bracket:
    label: str = ""
    word: str = ""
    has_children: bool = False
    symbols: list[str] = field(default_factory=list)


def read(lines: Iterable[str], name: object, first: int = 1) -> Iterator[tuple[int, Tree]]:
    """Each tree, be it on one line or indented, with the line on which it begins."""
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
        for token in _TOKEN.findall(line) if stack or not line.startswith(_COMMENTS) else ():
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
                symbols = _closed(node, words, is_outermost=not stack)
                if stack:
                    stack[-1].symbols += symbols
                elif words:
                    yield begun, Tree(symbols, words)
    if stack:
        raise fault(begun, unclosed)


def _closed(bracket: _Bracket, words: list[str], is_outermost: bool) -> list[str]:
    """The symbols of a bracket that has closed. Its word, if it has one, is added to `words`."""
    if bracket.word and bracket.label != _EMPTY:
        words.append(bracket.word)
        return [bracket.label]
    if not bracket.symbols or (is_outermost and bracket.label in _ROOTS):
        return bracket.symbols
    label = _FUNCTION_TAGS.sub("", bracket.label)
    return [OPEN + label, *bracket.symbols, CLOSE + label]
