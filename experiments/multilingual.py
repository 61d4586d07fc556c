"""A multilingual run's scores, and how often it writes the language that is asked for.

    t2t train multi30k-multi && python -m experiments.multilingual runs/multi30k-multi

The judge is py3langid, limited to the model's languages. A line of three sentences counts only if
each sentence of its translation is in the right language. The references show the judge's errors.
"""

import sys

from py3langid.langid import MODEL_FILE, LanguageIdentifier

import t2t
from t2t.text import sentences

_JOINED = 3


def main(run: str) -> None:
    model, judge = t2t.load(run), LanguageIdentifier.from_model_file(MODEL_FILE)
    judge.set_languages({language for direction in model.directions for language in direction})

    def share(lines: list[str], language: str) -> str:
        right = sum(
            all(judge.classify(part)[0] == language for part in sentences.split(line, language))
            for line in lines
        )
        return f"{right:,} of {len(lines):,}"

    print("| direction | validation | test | right language | in lines of three | references |")
    valid, test = (t2t.evaluate(run, split=split) for split in ("valid", "test"))
    for report in valid.reports:
        label, result = report.test_set.label, report.result
        source, target = label.split("-")
        turned, lines = model.with_languages(source, target), result.sources
        joined = [" ".join(lines[n : n + _JOINED]) for n in range(0, len(lines), _JOINED)]
        shares = [
            share(x, target) for x in (*map(turned.translate, (lines, joined)), result.references)
        ]
        print(
            f"| {label} | {result.score:.2f} | {test.sets[label].bleu:.2f} | {' | '.join(shares)} |"
        )


if __name__ == "__main__":
    main(sys.argv[1])
