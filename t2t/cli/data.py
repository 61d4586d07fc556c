"""`t2t data show` and `t2t data stats`, which show how t2t reads and cleans a corpus."""

import json
from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from t2t.cli import corpus
from t2t.cli.arguments import AsJson, Encoding, split_arguments
from t2t.cli.lines import writing

if TYPE_CHECKING:
    from t2t.config import DataConfig
    from t2t.data.splits import Splits

Names = Annotated[
    list[str] | None,
    Argument(
        metavar="CORPUS...|CONFIG",
        help="A corpus as files, folders or globs, or a config that names one.",
    ),
]
_EXAMPLES, _LONGEST_EXAMPLE = 3, 90
_QUANTILES = {"shortest": 0, "median": 0.5, "percentile_95": 0.95, "longest": 1}


def show(
    arguments: Names = None,
    source_lang: corpus.From = None,
    target_lang: corpus.To = None,
    source: corpus.Source = None,
    target: corpus.Target = None,
    columns: corpus.Columns = None,
    delimiter: corpus.Delimiter = None,
    encoding: Encoding = None,
    dropped: Annotated[
        bool,
        Option(
            "--dropped",
            help="Show only the pairs that cleaning drops, each with its reason, file and line.",
        ),
    ] = False,
    valid: corpus.Valid = None,
    test: corpus.Test = None,
    no_language_check: corpus.NoLanguageCheck = False,
) -> None:
    """Print the pairs as they are read, one JSON object a line.

    Example: t2t data show memory.tmx --from en --to de | head
    """
    from t2t.data import corpora, splits
    from t2t.data.cleaning import KEPT, REASONS
    from t2t.data.corpora import data_by_pair
    from t2t.runtime.files import json_line

    reading = corpus.Reading(
        source_lang, target_lang, columns, encoding, delimiter, no_language_check
    )
    data = _data_config(arguments, reading, source=source, target=target, valid=valid, test=test)
    with writing(None, None) as write:
        if dropped:
            reasons = dict(enumerate(REASONS, KEPT + 1))
            for _, block, verdicts in splits.gather(data).blocks():
                indices = (verdicts != KEPT).nonzero()[0]
                write(json_line(block.describe(i, reason=reasons[verdicts[i]])) for i in indices)
            return
        by_pair, count = data_by_pair(data).values(), 0
        parts = [
            part
            for of_pair in by_pair
            for part in corpora.locate(of_pair.train, corpora.read_options(of_pair))
        ]
        for block in (block for part in parts for block in part.blocks()):
            pairs = list(filter(any, block))
            write(json_line({"source": source, "target": target}) for source, target in pairs)
            count += len(pairs)
    if not count:
        raise corpora.empty_error(parts)


def stats(
    arguments: Names = None,
    source_lang: corpus.From = None,
    target_lang: corpus.To = None,
    source: corpus.Source = None,
    target: corpus.Target = None,
    columns: corpus.Columns = None,
    delimiter: corpus.Delimiter = None,
    encoding: Encoding = None,
    valid: corpus.Valid = None,
    test: corpus.Test = None,
    no_language_check: corpus.NoLanguageCheck = False,
    as_json: AsJson = False,
) -> None:
    """Count pairs and words, and tell what cleaning would drop.

    Example: t2t data stats memory.tmx --from en --to de --test test.csv
    """
    from t2t.data import splits

    reading = corpus.Reading(
        source_lang, target_lang, columns, encoding, delimiter, no_language_check
    )
    data = _data_config(arguments, reading, source=source, target=target, valid=valid, test=test)
    stats = _statistics(splits.gather(data))
    print(json.dumps(stats, ensure_ascii=False) if as_json else _format_statistics(stats, data))


def _data_config(
    arguments: list[str] | None, reading: corpus.Reading, **files: Any
) -> "DataConfig":
    """Return the `data` section of the config that `arguments` name, or build it from the flags.

    If a translation config has no cleaning rules, all are turned on to show what they would drop.
    """
    from t2t.config import RULES
    from t2t.config.loading import configure, is_config, load_config

    names, overrides = split_arguments(arguments)
    is_plain = reading.is_plain and not any(files.values())
    if is_plain and len(names) == 1 and is_config(names[0]):
        data = load_config(names[0], *overrides, *reading.overrides).data
    else:
        data = configure({"data": reading.data(names, **files)}, overrides, "the command").data
    return (
        data
        if data.clean or data.task != "translation"
        else data.model_copy(update={"clean": RULES})
    )


def _statistics(text: "Splits") -> dict[str, Any]:
    """Count a corpus's pairs, sentence lengths and dropped pairs, for `t2t data stats`."""
    from t2t.data.cleaning import VERDICTS

    words, characters = ({"source": Counter[int](), "target": Counter[int]()} for _ in range(2))
    dropped = dict.fromkeys(VERDICTS, 0)
    examples: dict[str, list[dict[str, Any]]] = {reason: [] for reason in VERDICTS}
    for _, block, verdicts in text.blocks():
        for side, lines in zip(words, zip(*block, strict=True), strict=True):
            words[side].update(len(line.split()) for line in lines)
            characters[side].update(map(len, lines))
        for reason, verdict in VERDICTS.items():
            indices = (verdicts == verdict).nonzero()[0]
            dropped[reason] += len(indices)
            examples[reason] += map(block.describe, indices[: _EXAMPLES - len(examples[reason])])
    return {
        "pairs": text.lines,
        "kept": text.kept,
        "dropped": dropped,
        "words": {side: _summarize(counts) for side, counts in words.items()},
        "characters": {side: _summarize(counts) for side, counts in characters.items()},
        "examples": examples,
    }


def _summarize(counts: Counter[int]) -> dict[str, int]:
    """Return the sum and the quantiles of sentence lengths, given the count of each length."""
    import numpy as np

    lengths, times = np.array(sorted(counts.items())).T
    values = np.quantile(lengths, list(_QUANTILES.values()), weights=times, method="inverted_cdf")
    return {"total": int(lengths @ times)} | dict(zip(_QUANTILES, map(int, values), strict=True))


def _format_statistics(stats: dict[str, Any], data: "DataConfig") -> str:
    from t2t.data.cleaning import REASONS
    from t2t.runtime.console import visible

    titles = "total", "shortest", "median", "95%", "longest"
    pairs, kept = stats["pairs"], stats["kept"]
    lines = [f"{pairs:,} pairs", "", " " * 22 + "".join(f"{title:>12}" for title in titles)]
    for unit in "words", "characters":
        for language, summary in zip(data.side_names, stats[unit].values(), strict=True):
            numbers = "".join(f"{number:12,}" for number in summary.values())
            lines.append(f"{f'{language} {unit}':22}{numbers}")
    lost = pairs - kept
    lines += ["", f"Cleaning keeps {kept:,} and drops {lost:,} ({lost / pairs:.2%}):"]
    for reason, count in stats["dropped"].items():
        if count or reason in ("empty", *data.clean):
            lines.append(f"{count:10,}  {REASONS[reason]}")
        for example in stats["examples"][reason] if reason not in ("valid", "test") else ():
            lines.append(f"{'':14}{example['file']}, line {example['line']:,}")
            lines += [f"{'':16}{_shorten(example[side])}" for side in ("source", "target")]
    lines.append("`t2t data show --dropped` lists them all.")
    return visible("\n".join(lines))


def _shorten(text: str) -> str:
    if len(text) > _LONGEST_EXAMPLE:
        return f"{text[:_LONGEST_EXAMPLE]}…"
    return text or "(empty)"
