"""The text that a model is scored on: a user's files, or a run's own validation or test sets."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from t2t import paper
from t2t.config import DecodeConfig, Files, ScoredSet, held_out
from t2t.data import corpora
from t2t.data.corpora import CorpusFile
from t2t.data.formats.options import ReadOptions
from t2t.data.text import Pair
from t2t.errors import UserError
from t2t.runs import run_corpora
from t2t.runs.run_folder import Run
from t2t.runtime.files import fingerprint
from t2t.tasks.task import Task
from t2t.tasks.translation import Translation


@dataclass(frozen=True)
class Lines:
    """A test set as a file of sources, and a file for each of their references."""

    source: Path
    references: Sequence[Path]
    encoding: str | None = None


@dataclass(frozen=True)
class TestSet:
    task: Task
    """The model's task, in the direction of these pairs."""
    pairs: list[Pair]
    digest: str
    key: str
    """The name of its folder in a run's `eval/`."""
    title: str
    """How a message speaks of it."""
    label: str = ""
    """What tells it from a run's other sets, such as "news" or "en-de"."""
    more_references: Sequence[list[str]] = ()
    is_synthetic: bool = False
    is_the_papers: bool = False

    def check(self, decode: DecodeConfig) -> None:
        """Fail before the work if the references cannot be scored."""
        references = [reference for _, reference in self.pairs]
        self.task.check(references, self.title)
        self.task.check_metric(references, decode.tokenize)


def test_sets_of(
    run: Run, split: str, task: Task, asked: tuple[str | None, str | None], only_first: bool
) -> list[TestSet]:
    """A run's sets of that split. A language that is `asked` for narrows down the directions."""
    test_sets = []
    for scored in run_corpora.scored_sets(run, split):
        turned = task.with_languages(*scored.languages, run.folder) if task.directions else task
        if turned.directions and not _suits(turned, asked):
            continue
        pairs, digest = run_corpora.scored_pairs(run, scored)
        is_synthetic = corpora.is_synthetic(scored.corpus)
        facts = digest, scored.key, _title(scored), scored.label
        is_the_papers = paper.names_test_set(scored.corpus)
        test_sets.append(
            TestSet(turned, pairs, *facts, is_synthetic=is_synthetic, is_the_papers=is_the_papers)
        )
    if not test_sets:
        raise UserError(f"The {split} corpus of {run.folder} lacks that direction.")
    return test_sets[:1] if only_first else test_sets


def read_test_set(
    corpus: Lines | Files, task: Task, check_languages: bool, model: object
) -> TestSet:
    languages = task.source_lang, task.target_lang
    request = ReadOptions(
        languages, format=task.corpus_format, split="test", check_languages=check_languages
    )
    more: list[list[str]] = []
    if isinstance(corpus, Files):
        if not all(languages):
            raise UserError(f"Give --from and --to, to say which sides of {corpus.path} are meant.")
        parts = corpora.locate(corpus, request)
        name, pairs = parts[0].files[0].name, corpora.read(parts)
        if parts[0].is_from_tfds:  # All such corpora have files of the same name.
            name = re.sub(r"[^\w-]+", "-", corpus.path).strip("-")
    elif corpus.references[1:] and not isinstance(task, Translation):
        raise UserError(f"{model} is for {task.name}, which takes one --reference.")
    else:
        name, (pairs, more) = corpus.source.name, _read_lines(corpus, request)
    digest = fingerprint(pairs, more)
    key, is_the_papers = f"{name}-{digest[:8]}", paper.names_test_set(corpus)
    return TestSet(
        task, pairs, digest, key, name, more_references=more, is_the_papers=is_the_papers
    )


def _read_lines(corpus: Lines, request: ReadOptions) -> tuple[list[Pair], list[list[str]]]:
    """The pairs with the first reference, and any further references."""
    request = replace(request, encoding=corpus.encoding)
    if not corpus.references[1:]:
        pairs, more = corpora.read([CorpusFile((corpus.source, *corpus.references), request)]), []
    else:
        paths = [corpus.source, *corpus.references]
        sources, references, *more = corpora.line_for_line(paths, corpus.encoding)
        pairs = list(zip(sources, references, strict=True))
    for file, references in zip(
        corpus.references, [[pair[1] for pair in pairs], *more], strict=True
    ):
        sides = [(source, text) for (source, _), text in zip(pairs, references, strict=True)]
        corpora.check_languages(CorpusFile((corpus.source, file), request), sides)
    return pairs, more


def _suits(task: Task, asked: tuple[str | None, str | None]) -> bool:
    """Whether the task is still in its direction once those languages have been asked for."""
    turned = task.with_languages(*asked, "The model")
    return (turned.source_lang, turned.target_lang) == (task.source_lang, task.target_lang)


def _title(scored: ScoredSet) -> str:
    corpus = scored.corpus
    if held_out(corpus) is not None:
        title = f"the held-out {scored.split} set"
    elif isinstance(corpus, str) and not Path(corpus).is_absolute():
        title = corpus  # A file may have changed since, and a published data set cannot.
    else:
        title = f"the run's {scored.split} set"
    return f"{title} ({scored.label})" if scored.label else title
