"""The training commands (train, distill, prune and sweep), and the command prepare."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Exit, Option

import t2t
from t2t.cli import corpus
from t2t.cli.arguments import (
    MODEL_HELP,
    ConfigName,
    Encoding,
    From,
    Model,
    NewFolder,
    Overrides,
    Plugin,
    To,
    file_option,
    split_arguments,
)
from t2t.cli.convert import print_folder
from t2t.cli.evaluate import format_changes, format_comparison_row, format_results
from t2t.errors import UserError

if TYPE_CHECKING:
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
    like: Annotated[
        str | None,
        Option(
            metavar="LANGUAGE",
            help="With --init, the known language from whose token a new language's token starts.",
        ),
    ] = None,
    back_translate: Annotated[
        list[str] | None,
        Option(
            metavar="TEXT",
            help="Add pairs made from this plain text in the target language. May be repeated.",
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
        Option(help="How many times a CORPUS is repeated in an epoch. Give it once per CORPUS."),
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

    Example: t2t train pairs.tsv --from en --to ha --back-translate news.ha
    """
    from t2t.config.loading import parse_overrides
    from t2t.runs.run_folder import RUNS

    names, overrides = split_arguments(arguments)
    reading = corpus.Reading(
        source_lang, target_lang, columns, encoding, delimiter, no_language_check, both_ways
    )
    keys = {"train.like": like, "data.back_translate": back_translate}
    keys = {key: value for key, value in keys.items() if value}
    flags = {"train.init": init, "data.valid": valid, "data.test": test, **keys}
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
                "corpus.\nSet the config's keys instead: train.steps=1000, data.valid=FILE"
                + (", 'data.directions=[[en, de], [de, en]]'." if both_ways else ".")
            )
        settings = [*names[1:], *overrides, *reading.overrides]
        config = t2t.load_config(names[0], *settings, keys | ({"train.init": init} if init else {}))
        model = t2t.train(config, run, fork=fork, plugin=plugin)
        _print_scores(run or RUNS / config.name, model)
    else:
        given = _corpus_settings(names, overrides, reading, files, init)
        given = parse_overrides([given, keys])
        budget: float | Literal["auto"] = "auto" if minutes is None else minutes
        model = t2t.train(given, run, fork=fork, plugin=plugin, minutes=budget)
        _print_scores(run or RUNS / given["name"], model)


def _is_config(name: str, init: str | None) -> bool:
    """Return whether `name`, the first argument of `t2t train`, is a config and not a corpus.

    A name that is not clearly a corpus counts as a config, so that a mistyped preset gets a hint.
    """
    from t2t.config.loading import is_config
    from t2t.data.formats import FORMATS
    from t2t.runtime.streams import ending

    is_corpus = init or ending(Path(name)) in FORMATS or Path(name).is_file()
    return is_config(name) or not is_corpus


def _corpus_settings(
    names: list[str],
    overrides: list[str],
    reading: corpus.Reading,
    files: dict[str, Any],
    init: str | None,
) -> dict[str, Any]:
    """Convert the arguments of `t2t train CORPUS` to config keys. `t2t.train` chooses the rest."""
    from t2t.config.loading import parse_overrides, run_name

    if not names and not files["source"] and not files["target"]:
        raise UserError("Name a config or a corpus: t2t train demo, or t2t train --help.")
    reading, is_text = _default_languages(reading, init, overrides)
    data = reading.data(names, **files)
    name = run_name(files["source"] or names[0])
    tuning = {"name": f"{name}-tuned", "train.init": init} if init else {}
    text_task = {"task": "text"} if is_text else {}
    return parse_overrides([{"name": name, "data": data}, tuning, text_task, *overrides])


def _default_languages(
    reading: corpus.Reading, init: str | None, overrides: list[str]
) -> tuple[corpus.Reading, bool]:
    """Return `reading` with defaults for --from and --to, and whether the task is `text`.

    The defaults are the starting model's languages, or "source" and "target" for task=text. A
    text-to-text model such as BART is fine-tuned to translate only if the flags name two languages.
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
    return replace(reading, source_lang=source, target_lang=target), is_text


def distill(
    teacher: Annotated[str, Argument(metavar="TEACHER", help=MODEL_HELP)],
    arguments: Annotated[
        list[str],
        Argument(
            metavar="TEXT...|CONFIG [KEY=VALUE]...",
            help="Files of plain text in the source language, or else the student's config.",
        ),
    ],
    source_lang: From = None,
    target_lang: To = None,
    minutes: Annotated[
        float | None,
        Option(help="The time for translating TEXT and training. [default: 60 on a CPU, else 720]"),
    ] = None,
    test: Annotated[
        str | None,
        Option(metavar="CORPUS", help="Real pairs to score on. [default: the teacher's test set]"),
    ] = None,
    method: Annotated[
        Literal["distributions", "translations", "both"] | None,
        Option(help="With a CONFIG, what the student learns. [default: distill.method]"),
    ] = None,
    run: Annotated[
        str | None,
        Option(
            metavar="DIR",
            help="The run folder. [default: runs/<TEXT's name>, or runs/<CONFIG's name>-distilled]",
        ),
    ] = None,
    encoding: Encoding = None,
    no_language_check: corpus.NoLanguageCheck = False,
    plugin: Plugin = None,
) -> None:
    """Train the student of a trained model, or resume its run, and compare the two.

    Example: t2t distill runs/multi30k captions.en --minutes 10

    Example: t2t distill runs/multi30k multi30k model.decoder_layers=1 --method translations
    """
    from t2t.config.loading import run_name, text_files
    from t2t.runs.run_folder import RUNS
    from t2t.runtime.files import locate

    names, settings = split_arguments(arguments)
    if not names:
        raise UserError("Name plain text or a config: t2t distill TEACHER news.en")
    given: Any = list(map(locate, names))
    if is_text := bool(text_files(names[0])):
        folder = run or RUNS / run_name(names[0])
    else:
        given, settings = names[0], [*names[1:], *settings]
        folder = run or RUNS / f"{t2t.load_config(given, *settings).name}-distilled"
    student = t2t.distill(
        teacher,
        given,
        *settings,
        method=method,
        run=folder,
        source_lang=source_lang,
        target_lang=target_lang,
        minutes=minutes,
        test=test,
        encoding=encoding,
        check_languages=not no_language_check,
        plugin=plugin,
    )
    if is_text:
        _print_student(folder, teacher, plugin)
    else:
        _print_scores(folder, student)


def _print_student(folder: str | Path, teacher: str, plugin: Path | None) -> None:
    """Print the scores, size and speed of a student of plain text beside its teacher's."""
    from t2t.backends import multihost
    from t2t.interop import to_argos
    from t2t.runs.run_folder import Run
    from t2t.runtime.files import locate
    from t2t.tools import lineage, student

    run = Run(locate(folder))
    (report,) = t2t.evaluate(run.folder, plugin=plugin).reports
    if not multihost.is_leader():
        return
    pairs, direction = report.test_set.pairs, run.config().data.languages
    origin = lineage.origin_of(run)
    if "test" in origin["held_out"]:
        print(
            f"There are no references, so the scores are against the teacher's translations of "
            f"{len(pairs):,} held-out sentences.\nThey show how alike the two are, and not how "
            "good. For that, give real pairs to `t2t eval --test`."
        )
    else:
        kind = "synthetic" if "test" in origin["not_real"] else "real"
        print(f"On {len(pairs):,} {kind} test pairs:")
    print(f"{'':28}{'sacreBLEU':>10}{'chrF':>8}{'MB':>9}{'lines/s':>9}")
    rows = ("The teacher", teacher, False), ("The student, greedy in int8", str(run.folder), True)
    for title, name, as_int8 in rows:
        megabytes, speed, outputs = student.measure(name, pairs, direction, as_int8, plugin)
        scores = t2t.score(outputs, [target for _, target in pairs], language=direction[1])
        print(f"{title:28}{scores.bleu:10.2f}{scores.chrf:8.2f}{megabytes:9,.1f}{speed:9,.0f}")
    tool = "ctranslate2" if to_argos.unsupported_settings(run.metadata()) else "argos"
    print(f"To ship it: t2t export {shlex.quote(str(folder))} --format {tool} --int8 --output DIR")


def _keep(what: str) -> Any:
    return Option(help=f"The number of {what} to keep.")


def prune(
    model: Model,
    output: NewFolder,
    overrides: Overrides = None,
    heads: Annotated[int | None, _keep("heads in each attention layer")] = None,
    kv_heads: Annotated[int | None, _keep("key and value heads (grouped-query attention)")] = None,
    d_ff: Annotated[int | None, _keep("units in each feed-forward layer")] = None,
    encoder_layers: Annotated[int | None, _keep("encoder layers")] = None,
    decoder_layers: Annotated[int | None, _keep("decoder layers")] = None,
    steps: Annotated[
        int | None, Option(help="The steps of recovery. [default: a quarter of train.steps]")
    ] = None,
    config: Annotated[
        str | None,
        Option(help="A config with the data and the optimizer to use. [default: the run's]"),
    ] = None,
    plugin: Plugin = None,
) -> None:
    """Remove the least important layers, heads and units, and train the rest to recover.

    Example: t2t prune runs/multi30k --heads 2 --decoder-layers 1 --output runs/pruned
    """
    from t2t.runtime.files import locate

    pruned = t2t.prune(
        model,
        output,
        *overrides or [],
        heads=heads,
        kv_heads=kv_heads,
        d_ff=d_ff,
        encoder_layers=encoder_layers,
        decoder_layers=decoder_layers,
        steps=steps,
        config=config,
        plugin=plugin,
    )
    if steps == 0:
        print_folder(locate(output))
    else:
        _print_scores(output, pruned, pruned_from=str(model))


def sweep(
    file: Annotated[
        Path, Argument(metavar="FILE", help="A YAML file that names a config and its variations.")
    ],
    output: Annotated[
        str | None,
        Option(
            metavar="DIR",
            help="The folder for the runs and their tables. [default: runs/<FILE's name>]",
        ),
    ] = None,
    only: Annotated[
        list[str] | None, Option(metavar="NAME", help="Run only this variation. May be repeated.")
    ] = None,
    job: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Run only the job with this number, counted from 1, as in a job array.",
        ),
    ] = None,
    plugins: Annotated[
        list[Path] | None,
        file_option("A plug-in that the variations may use. Repeat it for several.", "--plugin"),
    ] = None,
    list_jobs: Annotated[
        bool, Option("--list", help="Only check the sweep, list its jobs and write its tables.")
    ] = False,
) -> None:
    """Train and score variations of a config, and write their table. Run it again to resume.

    Example: t2t sweep experiments/paper/table3.yaml --only "A: 4 heads"
    """
    from t2t.runtime.console import visible

    table = t2t.sweep(file, output, only=only or (), job=job, plugin=plugins, train=not list_jobs)
    if list_jobs:
        for number, each in table.jobs.items():
            print(number, each.state, visible(str(each)), each.run, sep="\t")
        return
    print(table.markdown, end="")
    if table.failed:
        raise Exit(1)


def prepare(
    config: ConfigName,
    overrides: Overrides = None,
    output: Annotated[
        str | None,
        Option(
            metavar="DIR",
            help="Copy the prepared data to this folder or bucket, for use as T2T_DATA elsewhere.",
        ),
    ] = None,
    plugin: Plugin = None,
) -> None:
    """Download and encode a config's data, as train does first. Prints the folder that holds it.

    Example: t2t prepare base --output gs://my-bucket/wmt14
    """
    print(t2t.prepare(config, *overrides or [], output=output, plugin=plugin))


def _print_scores(folder: str | Path, model: "Predictor", pruned_from: str | None = None) -> None:
    """Score a run that has just finished, if it has a test or validation set, and print the scores.

    If the run is a recovery from pruning, `pruned_from` names the original model.
    """
    from t2t.backends import multihost
    from t2t.runs.run_folder import Run
    from t2t.runtime.files import locate

    run = Run(locate(folder))
    data = run.config().data
    if not data.test and not data.valid:
        return
    plugin = model.metadata.plugin  # Use the loaded plug-in, as its file may have changed.
    results = t2t.evaluate(run.folder, split="test" if data.test else "valid", plugin=plugin)
    first = results.reports[0]
    if multihost.is_leader():
        print(first.result.samples(), format_results(results), sep="\n", flush=True)
    comparison = _compare_with_origins(run, first, plugin, pruned_from)
    if comparison and multihost.is_leader():
        print(*comparison, sep="\n")
    if first.test_set.is_synthetic and multihost.is_leader():
        print("Next, real text in 20 minutes on two cores: make train CONFIG=multi30k")


_NOT_A_CONTROL = (
    "The baseline may have had less training in this direction, so the gap is not the gain.\n"
    "To measure the gain, train once more without --back-translate, in another --run."
)


def _compare_with_origins(
    run: "Run", report: "Report", plugin: "PluginLike | None", pruned_from: str | None
) -> list[str]:
    """Compare a run's scores with its teacher's and starting model's. Returns lines to print."""
    from t2t.evaluation.evaluating import score_baseline
    from t2t.training.validation import advice_if_too_short

    config, task = run.config(), report.result.task
    teacher, init = config.distill.teacher, config.train.init
    # Each entry of `others` is a model's row title, its name within a sentence, and its path.
    if pruned_from:
        own_role = "Pruned and recovered"
        others = [("The original", "the original", pruned_from)]
        others += [("Pruned, before recovery", "the model before recovery", str(init))]
    else:
        own_role = "After fine-tuning" if init else "The student"
        others = [("The teacher", "the teacher", teacher)] if teacher else []
        others += [("Before fine-tuning", "the starting model", init)] if init else []
    if config.data.back_translate:
        own_role = "With back-translation"
        others += [("Without back-translation", "the baseline", str(run.baseline.folder))]
    lines, verdicts = [], []
    for role, mention, name in others:
        if not (baseline := score_baseline(name, run, report, plugin)):
            continue
        shown = f"cut from {pruned_from}" if pruned_from and name == init else name
        lines.append(format_comparison_row(role, shown, task, baseline.scores, baseline.decode))
        rise = report.result.score - getattr(baseline.scores, task.metric.lower())
        changes = format_changes(task, report.result.scores, baseline.scores, mention)
        verdicts.append(_NOT_A_CONTROL if name == str(run.baseline.folder) else changes)
        if name == init and (-rise if task.lower_is_better else rise) < 0:
            updates_per_epoch = run.record().starts[-1].updates_per_epoch
            advice = advice_if_too_short(config.train.steps, updates_per_epoch)
            verdicts.append(advice or f"Keep {mention}, or try a lower train.lr_scale.")
    if not lines:
        return []
    own = format_comparison_row(own_role, run.folder, task, report.result.scores, report.decode)
    return [f"On {report.test_set.title}:", *lines, own, *verdicts]
