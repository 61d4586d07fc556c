from itertools import islice, repeat
from pathlib import Path
from typing import Annotated

from typer import Option

from t2t.cli import lines
from t2t.cli.arguments import (
    Align,
    Base,
    Beam,
    Encoding,
    From,
    Models,
    Output,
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
            "The text, with a sentence or a paragraph on each line. [default: stdin]", "--input"
        ),
    ] = None,
    output: Output = None,
    source_lang: From = None,
    target_lang: To = None,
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
    encoding: Encoding = None,
) -> None:
    """Translate text, line for line.

    Example: echo "A dog runs." | t2t translate google-t5/t5-small --to de
    """
    from t2t.data.readers.streams import read_lines
    from t2t.data.text import lines_of
    from t2t.system import outputs

    drawing = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
    drawing = {key: value for key, value in drawing.items() if value is not None}
    sampling = drawing if sample or drawing else None
    if sampling is not None and beam:
        raise UserError("Sampling has no beam. For several samples a line, give --n-best.")
    if prefix and prefixes:
        raise UserError("Give --prefix or --prefixes, not both.")
    outputs.check_file(output, input_file, *filter(None, [prefixes]))
    openings = read_lines(prefixes, encoding) if prefixes else repeat(prefix or "")
    predictor = lines.load(models, source_lang, target_lang, base, precision, prompt)
    search_options = predictor.options(beam, alpha, n_best or 1, no_repeat, sampling)
    task = predictor.metadata.translation
    task.encode([""])  # Fails now if a language is yet to be chosen.

    what, done = task.source_lang or "text", 0
    with lines.answering(input_file, output, encoding, "Translating", what) as (portions, write):
        for first, sources in portions:
            line_prefixes = lines_of(islice(openings, len(sources)), "prefixes")
            results = predictor.search_lines(
                sources, search_options, not no_split, line_prefixes, align, first
            )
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
