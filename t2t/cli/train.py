import math
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import t2t
from t2t.cli import corpus
from t2t.cli.arguments import Encoding, Plugin
from t2t.cli.score_text import comparison_line, results_text, verdict_text
from t2t.errors import UserError

if TYPE_CHECKING:
    from t2t.config import Config
    from t2t.config.plugin import PluginLike
    from t2t.evaluation.evaluating import Report
    from t2t.inference.predictor import Predictor
    from t2t.runs.run_folder import Run


def train(
    arguments: Annotated[
        list[str] | None,
        Argument(
            metavar="CONFIG|CORPUS... [KEY=VALUE]...",
            help="A preset or a YAML file, or else a corpus as files, folders or globs. "
            "Settings such as train.steps=1000 may follow.",
        ),
    ] = None,
    run: Annotated[
        str | None,
        Option(
            metavar="DIR",
            help="The run folder, on a disk or as gs://BUCKET/PATH. [default: runs/<name>]",
        ),
    ] = None,
    fork: Annotated[
        str | None, Option(metavar="RUN[:STEP]", help="Start from another run's checkpoint.")
    ] = None,
    init: Annotated[
        str | None,
        Option(
            metavar="MODEL",
            help="Fine-tune this model: a run, a model folder or a Hugging Face name.",
        ),
    ] = None,
    plugin: Plugin = None,
    source_lang: corpus.From = None,
    target_lang: corpus.To = None,
    both_ways: Annotated[
        bool, Option("--both-ways", help="Train one model for the reverse directions too.")
    ] = False,
    source: corpus.Source = None,
    target: corpus.Target = None,
    minutes: Annotated[
        float | None,
        Option(
            help="The time that training on a corpus should take. [default: 60 on a CPU, else 720]"
        ),
    ] = None,
    valid: corpus.Valid = None,
    test: corpus.Test = None,
    weight: Annotated[
        list[float] | None,
        Option(
            help="How many times a CORPUS is repeated in an epoch. Give one for each, in order."
        ),
    ] = None,
    columns: corpus.Columns = None,
    delimiter: corpus.Delimiter = None,
    encoding: Encoding = None,
    no_language_check: corpus.NoLanguageCheck = False,
) -> None:
    """Train a model, or resume its run, and score it. A corpus needs no config.

    Example: t2t train base train.steps=1000 --run runs/short

    Example: t2t train memory.tmx --from en --to de --minutes 30

    Example: t2t train memory.tmx --from en --to de,fr --both-ways
    """
    names, overrides = corpus.split_arguments(arguments)
    reading = corpus.Reading(
        source_lang, target_lang, columns, encoding, delimiter, no_language_check, both_ways
    )
    flags = {"train.init": init, "data.valid": valid, "data.test": test}
    flags |= {"data.source_lang": source_lang, "data.target_lang": target_lang}
    flags |= {"data.directions": "both ways" if both_ways else None}
    for key in (override.partition("=")[0] for override in overrides):
        if flags.get(key):
            raise UserError(f"{key} is given twice: as a setting, and as a flag. Give one.")
    files = {"source": source, "target": target, "weights": weight, "valid": valid, "test": test}
    has_corpus_flags = not reading.is_plain or any(files.values())
    if names and not (source_lang or target_lang or source) and _is_config(names[0], init):
        if has_corpus_flags or minutes is not None:
            raise UserError(
                f"{names[0]} is a config, and --minutes and the flags that read files go with a "
                "corpus.\nSet its keys instead: train.steps=1000, data.valid=FILE"
                + (", 'data.directions=[[en, de], [de, en]]'." if both_ways else ".")
            )
        config = _from_config(names[0], [*names[1:], *overrides, *reading.overrides], init)
    else:
        if minutes is not None and not 0 < minutes < math.inf:
            raise UserError(f"--minutes is {minutes}. Give a number above 0.")
        if fork:
            raise UserError("--fork needs a config. Give the run's config.yaml, or use --init.")
        config = _from_corpus(names, overrides, reading, files, init, run)

        from t2t.runs.run_folder import Run
        from t2t.tools.autoconfig import choose

        config = choose(config, Run.of(config, run), overrides, minutes, plugin)

    train_and_score(config, run, plugin, fork)


def train_and_score(
    config: "Config", run: str | None, plugin: Path | None, fork: str | None = None
) -> None:
    from t2t.runs.run_folder import Run

    score_run(Run.of(config, run), t2t.train(config, run, fork=fork, plugin=plugin))


def _is_config(name: str, init: str | None) -> bool:
    """Whether the command's first argument names a config, and not a corpus.

    Any name that is not clearly a corpus counts, so that a mistyped preset is reported as one.
    """
    from t2t.config.loading import is_config
    from t2t.data.formats import FORMATS
    from t2t.runtime.streams import ending

    is_corpus = init or ending(Path(name)) in FORMATS or Path(name).is_file()
    return is_config(name) or not is_corpus


def _from_config(name: str, overrides: list[str], init: str | None) -> "Config":
    from t2t.config.loading import load_config

    config = load_config(name, *overrides)
    train = config.train.model_copy(update={"init": init}) if init else config.train
    return config.model_copy(update={"train": train})


def _from_corpus(
    names: list[str],
    overrides: list[str],
    reading: corpus.Reading,
    files: dict[str, Any],
    init: str | None,
    run: str | None,
) -> "Config":
    from t2t.config import HELD_OUT, RULES
    from t2t.config.loading import configure
    from t2t.data import corpora
    from t2t.data.corpora import data_by_pair
    from t2t.runs import run_corpora
    from t2t.runs.run_folder import Run
    from t2t.runtime.streams import plain_name

    if not names and not files["source"] and not files["target"]:
        raise UserError("Name a config or a corpus: t2t train demo, or t2t train --help.")
    reading, task = _reading_and_task(reading, init, overrides)
    rules = RULES if task == "translation" else ("duplicate", "overlap")
    data = {"valid": HELD_OUT, "test": HELD_OUT, "clean": rules} | reading.data(names, **files)
    first = Path(files["source"] or names[0]).absolute()
    stems = (Path(plain_name(path)).stem for path in (first, *first.parents))
    name = next((stem for stem in stems if stem.strip(".") and not set(stem) & set("*?[")), "run")
    name = name.encode(errors="replace").decode().replace("?", "_")
    settings = {"name": f"{name}-tuned" if init else name, "data": data, "train": {"init": init}}
    settings |= {"task": task} if task == "text" else {}
    config = configure(settings, overrides, "the command")
    earlier = Run.of(config, run)
    config = run_corpora.as_begun(config, earlier)
    by_pair = data_by_pair(config.data).values()
    for of_pair in by_pair:  # Fails before JAX loads.
        corpora.local_parts(of_pair.train, corpora.request_for(of_pair))
    for split in "valid", "test":  # A folder's own splits take the place of held-out ones.
        was_held_out = earlier.has_begun and getattr(earlier.config().data, split) == HELD_OUT
        having = [
            corpora.having_split(of_pair.train, split, corpora.request_for(of_pair))
            for of_pair in by_pair
            if not files[split] and not was_held_out
        ]
        if having and all(having):
            folders = tuple(dict.fromkeys(chain.from_iterable(having)))
            data[split] = folders if len(folders) > 1 else folders[0]
    return run_corpora.as_begun(configure(settings, overrides, "the command"), earlier)


def _reading_and_task(
    reading: corpus.Reading, init: str | None, overrides: list[str]
) -> tuple[corpus.Reading, str]:
    """The task, and the sides that the flags leave to it or to the starting model.

    A model for text to text, such as BART, learns translation only if it is given two languages.
    """
    from t2t.text.languages import is_common

    sides = reading.source_lang, reading.target_lang
    is_text, defaults = "task=text" in overrides, ("", "")
    if init and not all(side and is_common(side) for side in sides):
        from t2t.inference.loading import describe

        start = describe(init).task
        is_text |= start.name == "text" and "task=translation" not in overrides
        defaults = start.source_lang, start.target_lang
    defaults = ("source", "target") if is_text else defaults
    source, target = (
        side or default or None for side, default in zip(sides, defaults, strict=True)
    )
    task = "text" if is_text else "translation"
    return replace(reading, source_lang=source, target_lang=target), task


def score_run(run: "Run", model: "Predictor", pruned_from: str | None = None) -> None:
    """Print the scores of a run that has just finished, if it has anything to be scored on.

    The models that it came from are scored on the same text. If the run is a recovery from
    pruning, `pruned_from` names the original model.
    """
    from t2t.backends import multihost
    from t2t.evaluation import evaluating

    data, plugin = run.config().data, model.metadata.plugin  # The file may have been edited since.
    if not data.test and not data.valid:
        return
    split = "test" if data.test else "valid"
    results = evaluating.evaluate(run.folder, split, evaluating.Options(plugin=plugin))
    first = results.reports[0]
    if multihost.is_leader():
        print(first.result.samples(), results_text(results), sep="\n", flush=True)
    comparison = _comparison(run, first, plugin, pruned_from)
    if comparison and multihost.is_leader():
        print(*comparison, sep="\n")
    if first.test_set.is_synthetic and multihost.is_leader():
        print("Next, real text in 20 minutes on two cores: make train CONFIG=multi30k")


def _comparison(
    run: "Run", report: "Report", plugin: "PluginLike | None", pruned_from: str | None
) -> list[str]:
    """Score the models that a run came from, and return the lines that compare it with them."""
    from t2t.evaluation.evaluating import score_baseline
    from t2t.training.validation import too_short

    config, task = run.config(), report.result.task
    teacher, init = config.distill.teacher, config.train.init
    # Each has its role in the comparison, how a sentence speaks of it, and its name.
    if pruned_from:
        own_role = "Pruned and recovered"
        others = [("The original", "the original", pruned_from)]
        others += [("Pruned, before recovery", "the model before recovery", str(init))]
    else:
        own_role = "After fine-tuning" if init else "The student"
        others = [("The teacher", "the teacher", teacher)] if teacher else []
        others += [("Before fine-tuning", "the starting model", init)] if init else []
    lines, verdicts = [], []
    for role, mention, name in others:
        if not (baseline := score_baseline(name, run, report, plugin)):
            continue
        shown = f"cut from {pruned_from}" if pruned_from and name == init else name
        lines.append(comparison_line(role, shown, task, baseline.scores, baseline.decode))
        rise = report.result.score - getattr(baseline.scores, task.metric.lower())
        verdicts.append(verdict_text(task, report.result.scores, baseline.scores, mention))
        if name == init and (-rise if task.lower_is_better else rise) < 0:
            updates_per_epoch = run.starts()[-1].get("updates_per_epoch")
            advice = too_short(config.train.steps, updates_per_epoch)
            verdicts.append(advice or f"Keep {mention}, or try a lower train.lr_scale.")
    if not lines:
        return []
    own = comparison_line(own_role, run.folder, task, report.result.scores, report.decode)
    return [f"On {report.test_set.title}:", *lines, own, *verdicts]
