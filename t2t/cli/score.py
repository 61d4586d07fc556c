import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from t2t.cli.arguments import AsJson, Encoding, Metrics, file_option
from t2t.cli.score_text import certainty_lines, scores_text
from t2t.errors import UserError


def score(
    hypotheses: Annotated[
        list[Path], Argument(metavar="HYPOTHESIS...", help="The files of translations to score.")
    ],
    reference: Annotated[
        list[Path], file_option("The reference translations, line for line. Repeat it for several.")
    ],
    language: Annotated[
        str | None,
        Option(
            "--to",
            help="The translations' language. [default: from the reference's name or script]",
        ),
    ] = None,
    tokenize: Annotated[
        str | None, Option(help="BLEU's tokeniser: 13a, intl, zh, char, or none if tokenised.")
    ] = None,
    more_metrics: Metrics = None,
    encoding: Encoding = None,
    as_json: AsJson = False,
) -> None:
    """Score files of translations, with confidence intervals and p-values against the first.

    Example: t2t score --reference newstest2014.de mine.de theirs.de
    """
    from t2t import metrics, paper
    from t2t.data.corpora import line_for_line
    from t2t.data.file_names import language_of
    from t2t.metrics import known_scores, measures, optional_measures, suits, warn_about_length
    from t2t.runtime.console import notice
    from t2t.runtime.files import locate

    for path in (*map(locate, hypotheses), *reference):
        if path.is_dir():
            raise UserError(
                f"{path} is a folder, and t2t score takes files with a sentence on each line.\n"
                "Name the file. To score a model, use t2t eval."
            )
    texts = line_for_line([*map(locate, hypotheses), *reference], encoding)
    systems, references = texts[: len(hypotheses)], texts[len(hypotheses) :]
    named = next(filter(None, map(language_of, reference)), None)
    language = language or (named if named and suits(named, references[0]) else None)
    scores = [
        metrics.score(
            lines, references, language=language, tokenize=tokenize, metrics=more_metrics or ()
        )
        for lines in systems
    ]
    if len(systems[0]) > metrics.MOST_LINES:
        notice(f"Intervals and p-values are for up to {metrics.MOST_LINES:,} lines.")
    ways = measures(language, tokenize, references[0])
    ways |= optional_measures(more_metrics or (), language, references[0])
    by_kind = {
        kind: metrics.bootstrap(systems, references, measure)
        for kind, measure in ways.items()
        if kind != "bleu_paper"
    }
    reports, against = [], " and ".join(map(str, reference))
    has_paper_style = any(map(paper.names_test_set, reference))
    for number, (path, file_scores) in enumerate(zip(hypotheses, scores, strict=True)):
        certainty = {kind: results[number] for kind, results in by_kind.items()}
        figures = {
            f"{kind}_{key}": value
            for kind, result in certainty.items()
            for key, value in result._asdict().items()
        }
        reports.append(({"name": str(path)}, known_scores(file_scores) | figures))
        warn_about_length(file_scores.length_ratio, f"The lines of {path}", f"those of {against}")
        if not as_json:
            text = [f"Scored {path} against {against}.", scores_text(file_scores, has_paper_style)]
            text += certainty_lines(certainty, file_scores, scores[0], hypotheses[0])
            print("\n".join(["", *text] if number else text))
    if as_json:
        several = {"systems": [name | figures for name, figures in reports]}
        print(json.dumps(several if len(reports) > 1 else reports[0][1]))
