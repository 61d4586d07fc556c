"""What a run learns from: its text, its vocabulary, and any teacher."""

from dataclasses import dataclass

from t2t.backends import multihost
from t2t.config import Config, ScoredSet
from t2t.config.plugin import Plugin
from t2t.data.splits import History, Splits, gather_for_training
from t2t.data.store import extend_for_task
from t2t.data.text import Pair
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.errors import UserError
from t2t.inference.loading import describe
from t2t.runs import run_corpora
from t2t.runs.model_folder import ModelMetadata
from t2t.runs.run_folder import Run
from t2t.training import host_checks
from t2t.training.resume import Fork
from t2t.training.variants.fine_tuning import trimmed_if_asked, with_missing_characters
from t2t.training.variants.given_vocabulary import given_or_learned
from t2t.training.variants.teacher import Teacher


@dataclass(frozen=True)
class TrainingData:
    corpus: Splits
    history: History
    text: Splits
    """The text to train on: the corpus, or a teacher's translations of it."""
    tokenizer: Tokenizer
    digests: dict[str, str]
    teacher: Teacher | None
    """The teacher, if its distributions are to be learned."""

    def validation_sets(self, config: Config) -> list[tuple[ScoredSet, list[Pair]]]:
        """Each validation set with its pairs, or with `train.valid_lines` of them."""
        sets, most = config.data.scored_sets("valid"), config.train.valid_lines
        return [
            (scored, _evenly_spaced(self.text.scored[key], most))
            for key, scored in sets.items()
            if key in self.text.scored
        ]


def _evenly_spaced(pairs: list[Pair], most: int | None) -> list[Pair]:
    count = min(len(pairs), most or len(pairs))
    return [pairs[number * len(pairs) // count] for number in range(count)]


def prepare_training_data(
    config: Config,
    run: Run | None,
    fork: Fork | None,
    plugin: Plugin | None,
    given: Tokenizer | None = None,
) -> TrainingData:
    """Read the corpus on each host, and unless one is `given`, make the vocabulary on process 0."""
    teacher = Teacher.of(config, plugin)
    history = run_corpora.history(config, run, fork.parent if fork else None)
    text = corpus = gather_for_training(config.data, history)
    digests = text.digests | ({"teacher": teacher.sha256} if teacher else {})
    host_checks.check_same_data(digests)
    if run:
        multihost.broadcast(lambda: _check(config, run, fork, corpus, digests))
    if teacher and config.distill.translations:
        text = teacher.translated(text)
    if given and extend_for_task(given, config.data, text).sha256 != given.sha256:
        raise UserError(
            "That tokenizer lacks a language token or a label that this config needs.\n"
            "Set train.init to its model in place of tokenizer=, and start from initial_model()."
        )
    tokenizer = given or host_checks.broadcast_tokenizer(
        lambda: _vocabulary(config, run, fork, text, teacher)
    )
    task = ModelMetadata.of(config, tokenizer).task
    for key, pairs in text.scored.items():
        references = [reference for _, reference in pairs]
        languages = config.data.scored_sets()[key].languages
        task.check(references, f"data.{key}")
        task.with_languages(*languages, config.name).check_metric(
            references, config.decode.tokenize
        )
    if teacher and config.distill.distributions:
        teacher.metadata.task.check_student(tokenizer, teacher.name)
    teacher = teacher if config.distill.distributions else None
    return TrainingData(corpus, history, text, tokenizer, digests, teacher)


def _check(
    config: Config, run: Run, fork: Fork | None, text: Splits, digests: dict[str, str]
) -> None:
    now = config.data, text, digests
    run.refuse_corpora(run_corpora.changed(run, *now))
    if fork and not run.has_begun and "train" in run_corpora.changed(fork.parent, *now):
        raise UserError("A fork keeps its parent's data, but data.train holds other text.")


def _vocabulary(
    config: Config, run: Run | None, fork: Fork | None, text: Splits, teacher: Teacher | None
) -> Tokenizer:
    if run and run.has_begun:
        return run.tokenizer()
    if fork:
        return fork.parent.tokenizer()
    if config.train.init and not config.train.new_vocabulary:
        tokenizer = describe(config.train.init).task.tokenizer
        tokenizer = extend_for_task(
            with_missing_characters(tokenizer, config, text), config.data, text
        )
        return trimmed_if_asked(tokenizer, config, text)
    if teacher and config.distill.distributions and not config.data.tokenizer:
        return extend_for_task(teacher.teacher_tokenizer(config), config.data, text)
    return given_or_learned(config.data, text)
