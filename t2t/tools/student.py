"""`t2t distill TEACHER TEXT`: a fast student from plain text alone (Kim and Rush 2016).

The teacher's translations are written as an ordinary corpus beside the student's run. Training
then chooses its settings as for any corpus, within the shape that `_shape` fixes.
"""

import os
import random
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import chain, filterfalse, product
from pathlib import Path
from typing import Any, NamedTuple

import regex

from t2t.backends import devices
from t2t.config import SPLITS, Config, Files, validate
from t2t.config.loading import Override, load_config, parse_overrides
from t2t.config.plugin import PluginLike
from t2t.data import corpora
from t2t.data.formats import ReadOptions
from t2t.data.plain_text import PlainText, read_plain_text
from t2t.data.text import Pair, read_lines
from t2t.errors import UserError
from t2t.inference.loading import absolute_path, describe, read
from t2t.inference.predictor import Predictor
from t2t.runs import run_corpora
from t2t.runs.model_folder import ModelMetadata
from t2t.runs.run_folder import Run
from t2t.runtime import outputs
from t2t.runtime.console import muted, notice
from t2t.runtime.files import check_writable, fingerprint, is_cloud, locate, read_json, write_json
from t2t.sizing.parameters import count_parameters
from t2t.tools import autoconfig_rules as rules
from t2t.tools.budget import Budget
from t2t.tools.lineage import ORIGIN_FILE, origin_of, published_ancestors
from t2t.tools.prune import prune_into_cache
from t2t.training.variants.synthetic import Translator

_FEWEST_SENTENCES = 1000
# The shares of the pairs that get a second copy with each kind of noise.
_UPPER_CASE, _NO_FINAL_STOP, _TYPING_ERROR = 0.3, 0.05, 0.05
_FINAL_STOP = regex.compile(r"(?<=\w)[.。।]$")
_WORD = regex.compile(r"\p{L}{4,}")
# Firefox's students have these many layers of this width, and lose under 2 BLEU to their teachers.
_ENCODER_LAYERS, _DECODER_LAYERS, _WIDTH = 6, 2, 256
_SENTENCES_FOR_A_NEW_MODEL = 150_000
_LARGEST_TO_CUT = 100_000_000  # In parameters. No cut of a larger teacher would be fast.
_LEAST_EPOCHS = 3  # Of the text, for choosing the layers to cut and for recovering from that.
_TIMED_SECONDS, _MOST_TIMED_LINES = 2, 1000
_CORPUS_KEYS = {*SPLITS, "source_lang", "target_lang", "directions", "back_translate"}
_ELSEWHERE = "To start another student, give it a folder of its own: --run DIR."
_Settings = dict[str, Any]


def student_settings(
    teacher: str,
    files: Sequence[str | os.PathLike[str]],
    run: Run,
    budget: Budget,
    *,
    languages: tuple[str | None, str | None],
    test: str | Mapping[str, Any] | None,
    encoding: str | None,
    check_languages: bool,
    overrides: Sequence[Override],
    plugin: PluginLike | None,
) -> _Settings:
    """Make the student's corpus unless that has been done, and return the settings to train with.

    The arguments are those of `t2t.distill`.
    """
    if taken := _CORPUS_KEYS & parse_overrides(overrides).get("data", {}).keys():
        raise UserError(
            f"A student of plain text gets its corpus from its teacher, so leave out "
            f"data.{min(taken)}.\nName a test set with --test, and languages with --from and --to."
        )
    teacher = str(absolute_path(teacher))
    task = describe(teacher).task.as_translation().with_languages(*languages, teacher)
    task.check_direction()
    if not task.source_lang or not task.target_lang:
        raise UserError(f"{teacher} does not record its languages. Give --from and --to.")
    direction = task.source_lang, task.target_lang
    test = {"path": test, "encoding": encoding} if isinstance(test, str) else test
    references, scored, not_real, read_from = _references(teacher, direction, test, check_languages)
    held = [split for split in ("valid", "test") if split not in references]
    reading: _Settings = {"encoding": encoding, "check_language": check_languages}
    text = read_plain_text(files, direction[0], scored, **reading)
    text.require(_FEWEST_SENTENCES, "to teach a student")
    if held:
        text = read_plain_text(files, direction[0], scored, hold_out=held, **reading)

    translator, folder = Translator.of(teacher, direction, plugin), run.pairs_folder
    data: _Settings = {split: str(folder.absolute() / split) for split in SPLITS}
    data |= {"source_lang": direction[0], "target_lang": direction[1]}
    # The text is clean already, and the noisy copies must stay.
    given: _Settings = {
        "name": run.folder.name,
        "data": data | {"clean": [], "check_languages": False},
    }
    user_config = load_config(given, *overrides)
    origin: _Settings = {
        "teacher": teacher,
        "held_out": held,
        "not_real": sorted({*held, *not_real}),
    }
    origin["sha256"] = fingerprint(translator.sha256, text.digest, references)
    if not (folder / ORIGIN_FILE).is_file():
        if run.has_begun:
            raise UserError(f"{run.folder} holds another run, or {folder} is gone.\n{_ELSEWHERE}")
        run.check_settings(user_config)
        for unfinished in folder.glob(".t2t-*"):  # An earlier start was killed while it wrote.
            shutil.rmtree(unfinished)
        if any(folder.glob("*")):
            raise UserError(f"{folder} holds files that t2t did not write.\n{_ELSEWHERE}")
        check_writable(folder, _ELSEWHERE)
        metadata = translator.model.metadata
        size, beam = count_parameters(metadata.spec()), metadata.decode.beam
        if "steps" not in user_config.train.model_fields_set:
            # A new model is sized for the time that is left, but a cut teacher has its size.
            epoch = budget.minutes_for_an_epoch(text, size)
            training = _LEAST_EPOCHS * epoch if _is_cut(metadata, text, user_config) else 0
            budget.check(text, budget.minutes_to_translate(text, size, beam), [training])
        ancestors = published_ancestors(metadata.origin, Run.holding(teacher), generation=1)
        origin["published"] = sorted({name for _, name in ancestors})
        _write_corpus(folder, translator, text, references, origin, [*text.files, *read_from])
    elif read_json(folder / ORIGIN_FILE).get("sha256") != origin["sha256"]:
        raise UserError(f"{folder} was made with another teacher, text or test.\n{_ELSEWHERE}")
    if not run.has_begun:
        given = parse_overrides([given, _shape(translator, text, user_config, plugin)])
    return parse_overrides([given, *overrides])


def keep_origin(run: Run) -> None:
    """Copy the record of the student's teacher into its run, so that its corpus may be deleted."""
    write_json(run.corpora / ORIGIN_FILE, origin_of(run))


class _References(NamedTuple):
    """The validation and test pairs that exist already."""

    by_split: dict[str, list[Pair]]
    """The pairs that the student is scored on: those of `test`, and the teacher's own."""
    all_pairs: list[Pair]
    """Those and the pairs of the teacher's other sets, none of which the student may learn."""
    not_real: set[str]
    """The splits whose references no person wrote."""
    read_from: list[Path]
    """The files and the run folder that the pairs were read from."""


def _references(
    teacher: str, direction: Pair, test: Mapping[str, Any] | None, check_languages: bool
) -> _References:
    found = _References({}, [], set(), [])
    if test:
        options = ReadOptions(direction, split="test", check_languages=check_languages)
        parts = corpora.locate(validate(Files, test, "test="), options)
        found.by_split["test"] = corpora.read(parts)
        found.all_pairs.extend(found.by_split["test"])
        run_corpora.warn_if_trained_on(teacher, found.all_pairs, "--test")
        found.read_from.extend(file for part in parts for file in part.files)
    if not (run := Run.holding(teacher)):
        return found
    found.read_from.append(run.folder)
    not_real = origin_of(run).get("not_real", ())
    for scored in (each for split in SPLITS[1:] for each in run_corpora.scored_sets(run, split)):
        with suppress(UserError):  # The pairs may be lost, and then nothing is scored on them.
            pairs, split = run_corpora.scored_pairs(run, scored)[0], scored.split
            found.all_pairs.extend(pairs)
            if scored.languages == direction and split not in found.by_split:
                found.by_split[split] = pairs
                if corpora.is_synthetic(scored.corpus) or split in not_real:
                    found.not_real.add(split)
    return found


def _write_corpus(
    folder: Path,
    translator: Translator,
    text: PlainText,
    references: dict[str, list[Pair]],
    origin: _Settings,
    read_from: Sequence[Path],
) -> None:
    """Write the teacher's translations of `text` and the `references` as a corpus in `folder`.

    Whoever may not read one of the paths in `read_from` may not read the corpus either.
    """
    blocks = translator.translate(text, text.count)
    pairs = chain.from_iterable(
        zip(read_lines(block / "original"), read_lines(block / "translation"), strict=True)
        for block in blocks
    )
    splits: dict[str, Iterable[Pair]] = {"train": with_noise(pairs), **references}
    for split in origin["held_out"]:
        sources = text.held_out(split)
        with muted(True):
            translations = translator.predictor.translate(sources, split=False)
        splits[split] = zip(sources, translations, strict=True)
    task = translator.model.metadata.task
    with outputs.new_folder(folder) as local:
        for split, of_split in splits.items():
            paths = [local / f"{split}.{side}" for side in (task.source_lang, task.target_lang)]
            with ExitStack() as stack:
                files = [stack.enter_context(path.open("wb")) for path in paths]
                for pair in of_split:
                    for file, side in zip(files, pair, strict=True):
                        file.write(f"{side}\n".encode())
            for path, source in product(paths, filterfalse(is_cloud, read_from)):
                path.chmod(path.stat().st_mode & (source.stat().st_mode | 0o600))
        write_json(local / ORIGIN_FILE, origin)
    notice(f"The student's corpus is in {folder}.")


def with_noise(pairs: Iterable[Pair]) -> Iterator[Pair]:
    """Yield each pair, and after some a copy as careless writers would give its source.

    An exported student has nothing around it to restore case or punctuation. It learns to
    translate upper case and typing errors as it does the clean source.
    """
    draws = random.Random(0)
    for source, target in pairs:
        yield source, target
        if draws.random() < _UPPER_CASE and source.upper() != source:
            yield source.upper(), target
        if draws.random() < _NO_FINAL_STOP and _FINAL_STOP.search(source):
            yield source[:-1], _FINAL_STOP.sub("", target)
        if draws.random() < _TYPING_ERROR and (words := list(_WORD.finditer(source))):
            start, end = draws.choice(words).span()
            place = draws.randrange(start + 1, end - 1)
            one, other = source[place], source[place + 1]
            typed = draws.choice([other + one, other, one + one + other])
            yield source[:place] + typed + source[place + 2 :], target


def _is_cut(teacher: ModelMetadata, text: PlainText, config: Config) -> bool:
    """Whether the student starts as the teacher with fewer layers, and not as a new model."""
    is_plain = not teacher.plugin_record and not teacher.added_layers
    is_small = count_parameters(teacher.spec()) <= _LARGEST_TO_CUT
    can_be_cut = is_plain and is_small and not config.model.model_fields_set
    return can_be_cut and not _suits_a_narrower_model(teacher, text)


def _suits_a_narrower_model(teacher: ModelMetadata, text: PlainText) -> bool:
    return text.count >= _SENTENCES_FOR_A_NEW_MODEL and teacher.model.d_model > _WIDTH


def _shape(
    teacher: Translator, text: PlainText, config: Config, plugin: PluginLike | None
) -> _Settings:
    """Choose a student with a shallow decoder, which decides the time of a greedy search.

    Unless the text is enough for a smaller, new model, the student is the teacher with at most
    two decoder layers, as that already knows both languages.
    """
    metadata = teacher.model.metadata
    model, settings = metadata.model, dict[str, Any]({"decode.beam": 1})
    if not _is_cut(metadata, text, config):
        shape = {"model.decoder_layers": _DECODER_LAYERS}
        if _suits_a_narrower_model(metadata, text):
            shape |= {"model.encoder_layers": _ENCODER_LAYERS, "model.d_model": _WIDTH}
        return settings | shape
    start = teacher.name
    if model.decoder_layers > _DECODER_LAYERS:
        wanted = {"decoder_layers": _DECODER_LAYERS}
        start = str(prune_into_cache(locate(start), config, wanted, plugin))
    # A vocabulary of its own gives the student subwords in upper case, and no task prefix. But a
    # far smaller one than the teacher's would lose most of what the teacher knows.
    learnable = rules.vocab_size(text.count, 0, model.d_model)
    if 2 * learnable >= metadata.task.tokenizer.size:
        settings |= {"train.new_vocabulary": True, "train.sampled_softmax": learnable // 8}
    return settings | {"train.init": start}


class Measurement(NamedTuple):
    """A model's size, its speed and its translations of a test set."""

    megabytes: float
    lines_per_second: float
    translations: list[str]


def measure(
    name: str, test: list[Pair], direction: Pair, as_int8: bool, plugin: PluginLike | None
) -> Measurement:
    """Translate the test set with the model's own search, and then time that."""
    model = read(name, None, *direction, plugin=plugin)
    model = model.quantized(name) if as_int8 else model
    size = sum(tensor.nbytes for tensor in model.parameters.values())
    size += sum(map(len, model.metadata.task.tokenizer.files.values()))
    predictor = Predictor(*model, devices.local_mesh(), "auto", may_consume=True)
    sources = [source for source, _ in test]
    timed = sources[:: -(-len(sources) // _MOST_TIMED_LINES)]
    with muted(True):
        translations = predictor.translate(sources, split=False, raw=True)
        if timed != sources:  # Fewer lines may need other programs.
            predictor.translate(timed, split=False, raw=True)
        started, done = time.perf_counter(), 0
        while time.perf_counter() - started < _TIMED_SECONDS:
            done += len(predictor.translate(timed, split=False, raw=True))
    return Measurement(size / 1e6, done / (time.perf_counter() - started), translations)
