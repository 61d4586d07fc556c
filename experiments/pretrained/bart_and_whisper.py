"""bart-large-cnn and whisper-tiny beside transformers and CTranslate2, for docs/results.md.

python -m experiments.pretrained.bart_and_whisper parity|speed bart|whisper
python -m experiments.pretrained.bart_and_whisper digits MODEL      its word error rates
"""

import argparse
import re
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import transformers

import t2t
from experiments.pretrained import engines
from experiments.pretrained.engines import BART, WHISPER
from experiments.pretrained.run import agreement
from experiments.real_text import english_and_german
from t2t.inference.predictor import Predictor
from t2t.metrics import score_rouge
from t2t.model import Side
from t2t.tasks.media import score_transcripts

_WORDS = "zero one two three four five six seven eight nine".split()  # noqa: SIM905


def same_ids(model: Predictor, name: str) -> None:
    tokenizer, lines = transformers.AutoTokenizer.from_pretrained(name), []
    for side in english_and_german(2013):
        lines += side
    theirs = tokenizer(lines, add_special_tokens=False).input_ids
    same = sum(a[:-1] == b for a, b in zip(model.tokenizer.encode(lines), theirs, strict=True))
    print(f"The ids are the same on {same:,} of newstest2013's {len(lines):,} lines.", flush=True)


def bart_parity() -> None:
    model, articles = t2t.load(BART), engines.articles()[:20]
    same_ids(model, BART)
    search = {"decode.beam": 1}
    ours = t2t.evaluate(model, search, test=zip(articles, articles, strict=True)).outputs
    theirs = engines.of_transformers(BART, num_beams=1)(articles)
    print(f"The greedy summary is the same on {agreement(ours, theirs)}.", flush=True)

    tokenizer, peer = transformers.AutoTokenizer.from_pretrained(BART), engines.their_model(BART)
    module, largest = model.module(), 0.0
    for article, summary in zip(articles[:3], theirs, strict=False):
        expected = peer(**tokenizer(article, text_target=summary, return_tensors="pt")).logits
        logits = np.asarray(module(*model.batch([article], [summary])))
        largest = max(largest, np.abs(logits - expected.numpy()).max())
    print(f"The logits of 3 articles differ by at most {largest:.1e}.")


def whisper_parity() -> None:
    model, (paths, words) = t2t.load(WHISPER, source_lang="en"), engines.spoken_digits()
    same_ids(model, WHISPER)
    module, peer, largest = model.module(), engines.their_model(WHISPER), 0.0
    for path, word in zip(paths[::31], words[::31], strict=True):
        ids = [*model.engine.framing.opening, *model.tokenizer.encode([word])[0]]
        logits = module(Side.of(model.tokenizer.source.encode([path])), Side.of([ids]))
        expected = peer(torch.from_numpy(engines.features([path])), labels=torch.tensor([ids]))
        largest = max(largest, np.abs(np.asarray(logits) - expected.logits.numpy()).max())
    print(f"The logits of 10 recordings differ by at most {largest:.1e}.", flush=True)
    ours = model.predict(paths)
    print(error_rates(ours, words), flush=True)
    theirs = engines.of_transformers(WHISPER)(paths)
    print(f"The transcript is the same on {agreement(ours, theirs)}.")
    for path, one, other in zip(paths, ours, theirs, strict=True):
        if one != other:
            print(f"{Path(path).name}: {len(one.split())} and {len(other.split())} words")


def error_rates(outputs: list[str], words: list[str]) -> str:
    def normalized(text: str) -> str:
        spelled = re.sub(r"\d", lambda digit: f" {_WORDS[int(digit[0])]} ", text.lower())
        return " ".join(re.findall(r"[\w']+", spelled))

    plain = list(map(normalized, outputs))
    written, spoken = (score_transcripts(each, words).wer for each in (outputs, plain))
    wrong = sum(map(str.__ne__, plain, words))
    return f"WER {written:.2f}% as written, {spoken:.2f}% normalized; {wrong} of {len(words)} wrong"


def speed(name: str, count: int) -> None:
    """Each engine is warmed up, and then timed once. The first one's output is the standard."""
    paths, words = (side[:: 300 // count][:count] for side in engines.spoken_digits())
    lines = paths if name == WHISPER else engines.articles()[20 : 20 + count]
    standard: list[str] = []
    with tempfile.TemporaryDirectory() as scratch:
        makers = {
            "transformers": lambda precision: engines.of_transformers(name, precision),
            "t2t": lambda precision: engines.ours(name, precision, Path(scratch)),
            "CTranslate2": lambda precision: engines.of_ctranslate2(name, precision, Path(scratch)),
        }
        for precision in "fp32", "int8":
            for engine, make in makers.items():
                predict = make(precision)
                predict(lines if engine == "t2t" else [lines[0][:200]])  # t2t compiles.
                started = time.perf_counter()
                outputs = predict(lines)
                seconds, standard = time.perf_counter() - started, standard or outputs
                quality = (
                    error_rates(outputs, words)
                    if name == WHISPER
                    else f"ROUGE-L {score_rouge(outputs, standard).rouge_l:.1f}"
                )
                same = agreement(outputs, standard)
                print(
                    f"| {engine} | {precision} | {seconds:.1f} s | {same} | {quality} |", flush=True
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["parity", "speed", "digits"])
    parser.add_argument("model")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    is_bart = options.model == "bart"
    if options.what == "parity":
        (bart_parity if is_bart else whisper_parity)()
    elif options.what == "speed":
        speed(*((BART, 4) if is_bart else (WHISPER, 32)))
    else:
        paths, words = engines.spoken_digits()
        print(error_rates(t2t.load(options.model, source_lang="en").predict(paths), words))


if __name__ == "__main__":
    main()
