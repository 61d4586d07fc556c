"""What a run learns from: its text, its vocabulary, and any teacher."""

from dataclasses import dataclass

from t2t import hosts
from t2t.api import agreement
from t2t.api.loading import load
from t2t.api.starting import Fork
from t2t.api.teaching import Teacher
from t2t.config import Config
from t2t.data.prepare import for_targets, vocabulary
from t2t.data.splits import Splits, gather_for_training
from t2t.data.tokenizer import Tokenizer
from t2t.description import Description
from t2t.errors import UserError
from t2t.runs import Run


@dataclass(frozen=True)
class Material:
    text: Splits
    tokenizer: Tokenizer
    digests: dict[str, str]
    teacher: Teacher | None
    """One whose distributions are learned."""


def gather(config: Config, run: Run, fork: Fork | None) -> Material:
    """Each host reads its own copy of the text, and gets the leader's vocabulary."""
    teacher = Teacher.of(config)
    text = gather_for_training(config.data)
    digests = text.digests | ({"teacher": teacher.sha256} if teacher else {})
    agreement.on_text(digests)
    hosts.from_leader(lambda: _check(run, fork, digests))
    if teacher and config.distill.translations:
        text = teacher.translated(text)
    tokenizer = agreement.on_tokenizer(lambda: _vocabulary(config, run, fork, text, teacher))
    task = Description.of(config, tokenizer).task
    for split, pairs in text.scored.items():
        task.check([reference for _, reference in pairs], f"data.{split}")
    if teacher and config.distill.distributions:
        teacher.check_vocabulary(tokenizer)
    teacher = teacher if config.distill.distributions else None
    return Material(text, tokenizer, digests, teacher)


def _check(run: Run, fork: Fork | None, digests: dict[str, str]) -> None:
    run.check_corpora(digests)
    if fork and not run.has_begun and fork.parent.digests()["train"] != digests["train"]:
        raise UserError("A fork keeps its parent's data, but data.train holds other text.")


def _vocabulary(
    config: Config, run: Run, fork: Fork | None, text: Splits, teacher: Teacher | None
) -> Tokenizer:
    if run.has_begun:
        return run.tokenizer()
    if fork:
        return fork.parent.tokenizer()
    if config.train.init and not config.train.new_vocabulary:
        return for_targets(load(config.train.init).description.task.tokenizer, config.data, text)
    if teacher and config.distill.distributions:
        return for_targets(teacher.lend_vocabulary(config), config.data, text)
    return vocabulary(config.data, text)
