"""t2t's search beside transformers' on real inputs, with the differences sorted into kinds.

python -m experiments.pretrained.searches MODEL [--count N] [--beam N] [--to L] [--keep FOLDER]
python -m experiments.pretrained.searches MODEL --triggers     text written to trigger each rule

Each library uses its own tokenizer and its own default search. Only the beam and the length limit
are made equal, because transformers would otherwise cut a T5's output off after 20 tokens.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sacrebleu
import torch
import transformers

import t2t
from experiments.pretrained import engines
from experiments.real_text import lines_of
from t2t.config import DecodeConfig
from t2t.data.sides import Source
from t2t.decoding.engine import Engine, SearchOptions
from t2t.decoding.search import PENALTIES
from t2t.inference.predictor import Predictor
from t2t.runtime.files import fingerprint
from t2t.tasks.translation import Translation

SAME = "the same tokens"
_ROUNDING = 1e-3  # The largest difference between two scores that counts as a tie.
_TRIGGERS = [
    # The first token, and tokens that leave no text.
    *[
        "Austria is small.",
        "Open the file.",
        "Changes are saved.",
        "Oil is dear.",
        "Doctors agree.",
    ],
    *["Über", "...", "-", "?", "1", "<", "{}", "Łódź", "你好", "🙂", "(See above.)", '"Yes."'],
    # Special tokens in the input.
    *["The <extra_id_0> is red.", "It ends with </s> here.", "A <pad> and an <unk> token."],
    # Normalizing.
    *["Two  spaces and\ta tab.", " Spaces around. ", "It costs 5\u00a0euros.", "A\u2028break."],
    *["The cafe\u0301 is open.", "A soft hy\u00adphen.", "A zero\u200bwidth space.", "A\x85line."],
    *["The \ufb01rst ½ mile…", "Ｗｉｄｅ letters.", "A joi\u200dner.", "A \x1f separator."],  # noqa: RUF001
    # A French translation has over 50 tokens more than this source.
    "The committee, which met on Monday in the old town hall, said that the new rules would help "
    "small farms, schools and shops to save water, cut their bills, hire more staff and plan, "
    "but it warned that the cost of the work, the lack of skilled workers, the slow pace of talks "
    "with banks and the risk of floods in the south could still delay the launch by a year, and it "
    "asked the mayor to brief voters, unions, firms and teachers on each step, to publish the "
    "accounts every month, to set up a help line for the elderly, and to report back by spring on "
    "how much money was spent, who got it, why they were picked and what they did with it.",
    # Repetition, and outputs that could end early or run on.
    *["No, no, no, no, no, no, no, no.", "Very, very, very, very good.", "ha " * 30 + "ha"],
    *["Yes. No. Maybe. I do not know.", "It rains. We stay at home. The dog sleeps."],
]


class Output(NamedTuple):
    source: list[int] | None
    """The source's ids, or None for a recording."""
    tokens: list[int]
    """Without the forced prefix and the end token."""


def real_inputs(model: Predictor, count: int) -> tuple[list[str], list[str]]:
    """Inputs and their references. Sentences are captions and the shorter half of the news."""
    task = model.metadata.task
    if task.media:
        paths, words = engines.spoken_digits()
        return paths[:: len(paths) // count][:count], words[:: len(paths) // count][:count]
    if not isinstance(task, Translation):
        return engines.articles()[:count], []
    language = task.target_lang

    def pairs(prefix: str) -> list[tuple[str, str]]:
        return list(zip(lines_of(f"{prefix}.en"), lines_of(f"{prefix}.{language}"), strict=True))

    captions = pairs("multi30k/test2016")[: count // 2]
    news = pairs(f"newstest/newstest2013.en-{language}")
    median = np.median([len(source) for source, _ in news])
    chosen = [*captions, *(pair for pair in news if len(pair[0]) <= median)][:count]
    return [source for source, _ in chosen], [reference for _, reference in chosen]


def search_with_transformers(
    name: str, model: Predictor, lines: list[str], limits: list[int], beam: int
) -> list[Output]:
    task, peer = model.metadata.task, engines.their_model(name)
    tokenizer, is_translator = transformers.AutoTokenizer.from_pretrained(name), _translates(model)
    request = (
        task.tokenizer.source.decode(task.source_prefix) if isinstance(task, Translation) else ""
    )
    order, outputs = sorted(range(len(lines)), key=limits.__getitem__), {}
    size = 32 if is_translator else 4
    for first in range(0, len(lines), size):
        numbers = order[first : first + size]
        batch = [lines[number] for number in numbers]
        if task.media:
            sources = [None] * len(batch)
            found = peer.generate(torch.from_numpy(engines.features(batch)), num_beams=beam)
        else:
            texts = [f"{request} {line}" if request else line for line in batch]
            sources = tokenizer(texts).input_ids
            limit = {"max_new_tokens": limits[numbers[-1]]} if is_translator else {}
            padded = tokenizer(texts, padding=True, return_tensors="pt")
            found = peer.generate(**padded, num_beams=beam, **limit)
            found = found[:, 1 + len(task.framing.opening) :]
        for number, source, row in zip(numbers, sources, found.tolist(), strict=True):
            end = [*row, task.tokenizer.end_id].index(task.tokenizer.end_id)
            outputs[number] = Output(source, row[:end])
    return [outputs[number] for number in range(len(lines))]


def kinds_of_differences(
    engine: Engine,
    options: SearchOptions,
    sources: list[Source],
    ours: list[list[int]],
    theirs: list[Output],
) -> list[str]:
    each = zip(sources, ours, theirs, strict=True)
    kinds = [_kind_by_rule(engine, options, *outputs) for outputs in each]
    others = [number for number, kind in enumerate(kinds) if not kind]
    pairs = [
        (sources[number], [*tokens, engine.end_id])
        for number in others
        for tokens in (ours[number], theirs[number].tokens)
    ]
    log_probs = np.reshape([row.sum() for row in engine.score_pairs(pairs)], (-1, 2))
    lengths = len(engine.framing.opening) + np.reshape([len(t) for _, t in pairs], (-1, 2))
    for number, *both in zip(others, log_probs, lengths, strict=True):
        kinds[number] = _kind_by_score(options.decode, *both)
    return kinds


def _kind_by_rule(
    engine: Engine, options: SearchOptions, source: Source, ours: list[int], theirs: Output
) -> str:
    """The rule that explains a difference, or an empty string if the scores must."""
    if ours == theirs.tokens:
        return SAME
    if theirs.source is not None and theirs.source != source:
        return "the input has other ids"
    if not ours and engine.framing.no_speech_id is not None:
        return "t2t hears no speech"
    if set(theirs.tokens) & set(engine.unusable_ids):
        return "transformers writes a token that t2t bans"
    if set(theirs.tokens[:2]) <= set(engine.blank_ids):
        return "transformers writes nothing, or begins with two blanks"
    opening = len(engine.framing.opening)
    longest = engine.request(source, [], options).limit - opening - 1
    if max(len(ours), len(theirs.tokens)) >= longest:
        who = "both" if min(len(ours), len(theirs.tokens)) >= longest else "one"
        who = who.replace("one", "only t2t" if len(ours) >= longest else "only transformers")
        return f"the length limit is reached by {who}"
    return ""


def _kind_by_score(decode: DecodeConfig, log_probs: np.ndarray, lengths: np.ndarray) -> str:
    """Each array has t2t's output first."""
    is_published = decode.length_penalty == "power"
    by_theirs = log_probs / PENALTIES["power"](lengths, decode.alpha if is_published else 1)
    by_ours = log_probs / PENALTIES[decode.length_penalty](lengths, decode.alpha)
    if abs(by_ours[0] - by_ours[1]) < _ROUNDING:
        return "a tie"
    if decode.beam == 1 or by_ours[0] < by_ours[1]:
        return "unexplained"
    if by_theirs[0] < by_theirs[1]:
        return "each output is the better one by its own library's length penalty"
    return "t2t's output is the better one by both penalties, and transformers missed it"


def report(
    kinds: list[str], lines: list[str], texts: list[list[str]], references: list[str]
) -> None:
    """Print each kind's count, its scores if there are references, and some examples."""
    numbers_of = defaultdict(list, {"all": list(range(len(lines)))})
    for number, kind in enumerate(kinds):
        numbers_of[kind].append(number)
    for kind, numbers in numbers_of.items():
        print(f"{len(numbers):,}: {kind}")
        if kind == SAME:
            continue
        for library, outputs in zip(("t2t", "transformers"), texts, strict=True):
            if references:
                pair = [outputs[n] for n in numbers], [[references[n] for n in numbers]]
                bleu, chrf = sacrebleu.corpus_bleu(*pair), sacrebleu.corpus_chrf(*pair)
                scores = f"BLEU {bleu.score:.2f}, chrF {chrf.score:.2f}"
                print(f"    {library}: {scores}, length ratio {bleu.ratio:.3f}")
        for number in numbers[: 0 if kind == "all" else 8]:
            print(f"    {lines[number]!r:.200}")
            print(f"      t2t:          {texts[0][number]:.400}")
            print(f"      transformers: {texts[1][number]:.400}")


def _translates(model: Predictor) -> bool:
    return isinstance(model.metadata.task, Translation)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--beam", type=int)
    parser.add_argument("--to", default="de", help="A translator's target language.")
    parser.add_argument("--triggers", action="store_true")
    parser.add_argument("--keep", type=Path, help="Keep transformers' outputs here, to reuse them.")
    arguments = parser.parse_args()

    model = t2t.load(arguments.model)
    model = model.with_languages(None, arguments.to) if _translates(model) else model
    task, options = model.metadata.task, model.options(arguments.beam, None, 1, None)
    task = task.with_tolerance(truncate=task.name == "text", ignore_unknown=True)
    lines, references = (
        (_TRIGGERS, []) if arguments.triggers else real_inputs(model, arguments.count)
    )
    sources = [source for (source,) in task.encode(list(map(task.normalize, lines)), False, 1)]
    limits = [model.engine.request(source, [], options).limit for source in sources]

    key = fingerprint(arguments.model, arguments.to, lines, options.decode.beam)
    kept = arguments.keep and arguments.keep / f"{key}.json"
    if kept and kept.exists():
        theirs = [Output(*each) for each in json.loads(kept.read_text())]
    else:
        theirs = search_with_transformers(
            arguments.model, model, lines, limits, options.decode.beam
        )
        if kept:
            kept.write_text(json.dumps(theirs))
    ours = [best.tokens for (best,) in model.engine.search(sources, options)]

    kinds = kinds_of_differences(model.engine, options, sources, ours, theirs)
    both = ours, [output.tokens for output in theirs]
    texts = [list(map(task.tokenizer.decode, outputs)) for outputs in both]
    print(f"{arguments.model}, beam {options.decode.beam}")
    report(kinds, lines, texts, references if _translates(model) else [])


if __name__ == "__main__":
    main()
