"""The commands that run a model on text: `t2t translate`, `t2t predict` and `t2t rescore`."""

import json
import sys
from dataclasses import asdict
from itertools import islice, repeat
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from t2t.cli import lines
from t2t.cli.arguments import (
    Align,
    Base,
    Beam,
    Checkpoint,
    Encoding,
    From,
    GlossaryFile,
    Model,
    Models,
    Output,
    Plugins,
    Precision,
    Prompt,
    To,
    file_option,
)
from t2t.errors import IncompleteOutputs, UserError


def translate(
    models: Models,
    input_file: Annotated[
        Path | None,
        file_option(
            "A document, or text with a sentence or a paragraph on each line. [default: stdin]",
            "--input",
        ),
    ] = None,
    output: Output = None,
    source_lang: From = None,
    target_lang: To = None,
    format: Annotated[
        Literal["text", "html", "markdown", "xliff", "po", "srt", "vtt", "json"] | None,
        Option(help="The input's format. [default: by the file's ending, else text]"),
    ] = None,
    glossary: GlossaryFile = None,
    raw: Annotated[
        bool,
        Option("--raw", help="Run the model alone, with no placeholder, tag or layout protected."),
    ] = False,
    beam: Beam = None,
    alpha: Annotated[
        float | None, Option(min=0, help="The length penalty. [default: the model's]")
    ] = None,
    no_split: Annotated[
        bool, Option("--no-split", help="Do not split lines into sentences.")
    ] = False,
    n_best: Annotated[
        int | None,
        Option(min=1, help="Give this many translations or samples of each line, as JSON Lines."),
    ] = None,
    align: Align = False,
    jsonl: Annotated[
        bool,
        Option("--jsonl", help="Write JSON Lines, with scores. --n-best and --align imply it."),
    ] = False,
    prefix: Annotated[
        str | None, Option(help="Force every translation to begin with this text.")
    ] = None,
    prefixes: Annotated[
        Path | None, file_option("Force each translation to begin with its line of this file.")
    ] = None,
    no_repeat: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Never repeat an n-gram of N tokens within a sentence."),
    ] = None,
    sample: Annotated[
        bool,
        Option(
            "--sample",
            help="Sample in place of beam search. --temperature, --top-k, --top-p and --seed "
            "imply it.",
        ),
    ] = False,
    temperature: Annotated[
        float | None,
        Option(help="The sampling temperature. Lower values give likelier output. [default: 1]"),
    ] = None,
    top_k: Annotated[
        int | None, Option(help="Sample only from this many of the likeliest tokens.")
    ] = None,
    top_p: Annotated[
        float | None,
        Option(help="Sample only from the fewest tokens that together have this probability."),
    ] = None,
    seed: Annotated[int | None, Option(help="The random seed for sampling. [default: 0]")] = None,
    base: Base = None,
    precision: Precision = "auto",
    prompt: Prompt = None,
    plugins: Plugins = None,
    checkpoint: Checkpoint = None,
    encoding: Encoding = None,
) -> None:
    """Translate text line for line, or the text of a document.

    Example: echo "A dog runs." | t2t translate google-t5/t5-small --to de
    """
    from t2t.data.text import normalize, read_lines
    from t2t.localize.documents import format_of
    from t2t.runtime import outputs
    from t2t.runtime.streams import open_output, plain_name

    sampling_flags = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
    sampling_flags = {key: value for key, value in sampling_flags.items() if value is not None}
    sampling = sampling_flags if sample or sampling_flags else None
    if prefix and prefixes:
        raise UserError("Give --prefix or --prefixes, not both.")
    format = format_of(plain_name(input_file) if input_file else "", format)
    flags_for_lines = {"--raw": raw, "--n-best": n_best, "--align": align, "--jsonl": jsonl}
    flags_for_lines |= {"--prefix": bool(prefix), "--prefixes": bool(prefixes)}
    if format != "text" and (option := next(filter(flags_for_lines.get, flags_for_lines), None)):
        raise UserError(
            f"{option} is for lines of text, and the input is {format}.\n"
            "Leave the option out, or give --format text."
        )
    outputs.check_file(output, input_file, *filter(None, [prefixes, glossary]))
    line_prefixes = read_lines(prefixes, encoding) if prefixes else repeat(prefix or "")
    model = lines.load(
        models, source_lang, target_lang, base, precision, prompt, plugins, checkpoint
    )
    options: dict[str, Any] = {
        "beam": beam,
        "alpha": alpha,
        "sampling": sampling,
        "split": not no_split,
        "no_repeat": no_repeat,
        "glossary": glossary,
    }
    if format != "text":
        with open_output(output) as file:
            document = input_file or sys.stdin.buffer
            model.translate_file(document, file, format=format, encoding=encoding, **options)
        return

    options |= {"n": n_best or 1, "prefixes": line_prefixes, "align": align, "raw": raw}
    done = 0
    with lines.answering(model, input_file, output, encoding, "Translating") as (batches, write):
        summarize = bool(input_file) and not raw
        for results in model.translate_batches(batches, summarize=summarize, **options):
            done += len(results)
            if jsonl or n_best or align:
                sources = map(normalize, batches.latest) if raw else batches.latest
                write(
                    _as_json(source=source, translations=list(map(_fields, candidates)))
                    for source, candidates in zip(sources, results, strict=True)
                )
            else:
                write(candidates[0].text for candidates in results)
        if prefixes and any(line.strip() for line in line_prefixes):
            raise UserError(f"{prefixes} has more lines than the input, which has {done:,}.")


def predict(
    model: Model,
    input_file: Annotated[
        Path | None,
        file_option(
            "The input, with a text or a media file's path on each line. [default: stdin]",
            "--input",
        ),
    ] = None,
    output: Output = None,
    source_lang: From = None,
    target_lang: To = None,
    base: Base = None,
    precision: Precision = "auto",
    prompt: Prompt = None,
    plugins: Plugins = None,
    checkpoint: Checkpoint = None,
    truncate: Annotated[
        bool,
        Option(
            "--truncate", help="Read only the beginning of a text that is too long for the model."
        ),
    ] = False,
    raw: Annotated[
        bool,
        Option("--raw", help="Run the model alone, even on characters that its vocabulary lacks."),
    ] = False,
    encoding: Encoding = None,
) -> None:
    """Run a model on each line, for a label, a tree, a transcript, a summary or a translation.

    Example: echo "a warm and funny film" | t2t predict runs/sst2-adapters
    """
    from t2t.runtime import outputs

    outputs.check_file(output, input_file)
    loaded = lines.load(
        [model], source_lang, target_lang, base, precision, prompt, plugins, checkpoint
    )
    incomplete = None
    with lines.answering(loaded, input_file, output, encoding, "Predicting") as (batches, write):
        try:
            for predictions in loaded.predict_batches(batches, raw=raw, truncate=truncate):
                write(predictions)
        except IncompleteOutputs as error:
            incomplete = error
    # Raise only after the `with` block, because an error inside it would discard the output file.
    if incomplete:
        raise incomplete


def rescore(
    models: Models,
    source: Annotated[Path, file_option("The source sentences, one on each line.")],
    target: Annotated[Path, file_option("Their translations, line for line.")],
    output: Output = None,
    source_lang: From = None,
    target_lang: To = None,
    align: Align = False,
    base: Base = None,
    precision: Precision = "auto",
    prompt: Prompt = None,
    plugins: Plugins = None,
    checkpoint: Checkpoint = None,
    encoding: Encoding = None,
) -> None:
    """Print a model's log-probability of given translations, as JSON Lines.

    Example: t2t rescore runs/multi30k --source mine.en --target mine.de --align
    """
    from t2t.data.corpora import two_files
    from t2t.runtime import outputs

    outputs.check_file(output, source, target)
    pairs = iter(two_files(source, target, encoding))
    model = lines.load(
        models, source_lang, target_lang, base, precision, prompt, plugins, checkpoint
    )
    batches = lines.Batches(iter(lambda: list(islice(pairs, lines.BATCH_LINES)), []))
    sides = (([pair[0] for pair in batch], [pair[1] for pair in batch]) for batch in batches)
    with lines.writing(output, "Scoring pairs") as write:
        for scores in model.score_batches(sides, align=align):
            write(
                _as_json(source=pair[0], target=pair[1], **_fields(score))
                for pair, score in zip(batches.latest, scores, strict=True)
            )


def _fields(record: Any) -> dict[str, Any]:
    """Convert a dataclass to a dictionary, leaving out the fields that are None."""
    return {key: value for key, value in asdict(record).items() if value is not None}


def _as_json(**fields: object) -> str:
    return json.dumps(fields, ensure_ascii=False)
