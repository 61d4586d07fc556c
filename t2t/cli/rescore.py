from itertools import islice
from pathlib import Path
from typing import Annotated

from t2t.cli import lines
from t2t.cli.arguments import (
    Align,
    Base,
    Checkpoint,
    Encoding,
    From,
    Models,
    Output,
    Plugins,
    Precision,
    Prompt,
    To,
    file_option,
)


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
    pairs, first = iter(two_files(source, target, encoding)), 1
    predictor = lines.load(
        models, source_lang, target_lang, base, precision, prompt, plugins, checkpoint
    )
    # This fails now if a language is yet to be chosen.
    predictor.metadata.text_task.encode([""], False, 1)
    with lines.writing(output, "Scoring pairs") as write:
        while portion := list(islice(pairs, lines.AT_ONCE)):
            sources, targets = map(list, zip(*portion, strict=True))
            scores = predictor.score_lines(sources, targets, align, first)
            write(
                lines.as_json(source=pair[0], target=pair[1], **lines.fields(score))
                for pair, score in zip(portion, scores, strict=True)
            )
            first += len(portion)
