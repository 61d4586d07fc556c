import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from t2t.cli.arguments import AsJson, Encoding
from t2t.cli.reports import scores_text


def score(
    hypotheses: Annotated[
        list[Path], Argument(metavar="HYPOTHESIS...", help="Files of translations.")
    ],
    reference: Annotated[Path, Option(help="The right translations, line for line.")],
    language: Annotated[
        str | None, Option("--to", help="Their language. [default: the reference's ending, or de]")
    ] = None,
    tokenize: Annotated[
        str | None, Option(help="BLEU's tokeniser: 13a, intl, zh, char, or none if tokenised.")
    ] = None,
    encoding: Encoding = None,
    as_json: AsJson = False,
) -> None:
    """Score files of translations.

    Example: t2t score --reference newstest2014.de mine.de theirs.de
    """
    from t2t import scoring
    from t2t.data.corpora import two_files
    from t2t.data.readers.finding import language_of

    if language is None and len(reference.suffix) == len(".de"):
        language = reference.suffix[1:]
    language = language or language_of(reference)
    systems = []
    for path in hypotheses:
        pairs = list(two_files(path, reference, encoding))
        lines, references = [line for line, _ in pairs], [line for _, line in pairs]
        systems.append(
            (path, scoring.score(lines, references, language=language, tokenize=tokenize))
        )

    if not as_json:
        print("\n\n".join(f"{path}\n{scores_text(scores)}" for path, scores in systems))
    elif len(systems) == 1:
        print(json.dumps(asdict(systems[0][1])))
    else:
        print(json.dumps({"systems": [{"name": str(p)} | asdict(s) for p, s in systems]}))
