import sys
from contextlib import nullcontext
from itertools import islice, repeat
from pathlib import Path
from typing import Annotated, Literal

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
    Models,
    Output,
    Plugins,
    Precision,
    Prompt,
    To,
    file_option,
)
from t2t.errors import UserError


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
    shortlist: Annotated[
        bool,
        Option(
            "--shortlist",
            help="Score only the likely tokens and the source's. It is faster on a CPU, and "
            "changes some translations.",
        ),
    ] = False,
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
    from t2t.data.text import lines_of, read_lines
    from t2t.localize.documents import format_of
    from t2t.localize.report import Report
    from t2t.runtime import outputs
    from t2t.runtime.console import notice, warn
    from t2t.runtime.streams import open_bytes, open_output, plain_name

    drawing = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
    drawing = {key: value for key, value in drawing.items() if value is not None}
    sampling = drawing if sample or drawing else None
    if sampling is not None and beam:
        raise UserError("Sampling has no beam. For several samples a line, give --n-best.")
    if prefix and prefixes:
        raise UserError("Give --prefix or --prefixes, not both.")
    if raw and glossary:
        raise UserError("--raw is the model alone, so it takes no --glossary.")
    format = format_of(plain_name(input_file) if input_file else "", format)
    for_lines = {"--raw": raw, "--n-best": n_best, "--align": align, "--jsonl": jsonl}
    for_lines |= {"--prefix": bool(prefix), "--prefixes": bool(prefixes)}
    if format != "text" and (option := next(filter(for_lines.get, for_lines), None)):
        raise UserError(
            f"{option} is for lines of text, and the input is {format}.\n"
            "Leave it out, or give --format text."
        )
    outputs.check_file(output, input_file, *filter(None, [prefixes, glossary]))
    openings = read_lines(prefixes, encoding) if prefixes else repeat(prefix or "")
    predictor = lines.load(
        models, source_lang, target_lang, base, precision, prompt, plugins, checkpoint
    )
    options = predictor.options(beam, alpha, n_best or 1, no_repeat, sampling, shortlist)
    translator = predictor.translator(options, glossary, not no_split, align)
    if format != "text":
        with open_bytes(input_file) if input_file else nullcontext(sys.stdin.buffer) as file:
            name = str(input_file or "The input")
            text, byte_order_mark = translator.file(file.read(), name, format, encoding)
        with open_output(output) as file:
            file.write((byte_order_mark + text).encode())
        return

    from t2t.inference import raw as model_alone

    task, done, report = predictor.metadata.task.as_translation(), 0, Report(warn)
    how = "Translating", task.source_lang or "text", task.tidy if raw else lines.without_ending
    with lines.answering(input_file, output, encoding, *how) as (portions, write):
        for first, sources in portions:
            line_prefixes = lines_of(islice(openings, len(sources)), "prefixes")
            if raw:
                results = model_alone.search(
                    predictor.engine,
                    task,
                    sources,
                    options,
                    not no_split,
                    line_prefixes,
                    align,
                    first,
                )
            else:
                results = translator.lines(sources, line_prefixes, first, report=report)
            done += len(sources)
            if jsonl or n_best or align:
                write(
                    lines.as_json(source=source, translations=list(map(lines.fields, candidates)))
                    for source, candidates in zip(sources, results, strict=True)
                )
            else:
                write(candidates[0].text for candidates in results)
        if prefixes and any(line.strip() for line in openings):
            raise UserError(f"{prefixes} has more lines than the input, which has {done:,}.")
    report.finish(notice)
    if report.left or (input_file and not raw):
        notice(report.summary)
