"""t5-small in each engine, as a function from English lines to German ones."""

from collections.abc import Callable
from pathlib import Path

import ctranslate2
import torch
import transformers

import t2t

NAME, REQUEST = "google-t5/t5-small", "translate English to German: "
BEAM, EXTRA_LENGTH = 4, 50

Translate = Callable[[list[str]], list[str]]

transformers.logging.disable_progress_bar()
transformers.logging.set_verbosity_error()
tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)


def convert(folder: Path) -> None:
    """Each engine's files, made by its own tools."""
    t2t.quantize(NAME, folder / "t2t-int8")
    ctranslate2.converters.TransformersConverter(NAME).convert(str(folder / "ctranslate2"))


def ours(folder: Path, precision: str) -> Translate:
    model = t2t.load(NAME if precision == "fp32" else folder / "t2t-int8", target_lang="de")
    return lambda lines: model.translate(lines, beam=BEAM, alpha=0, split=False, raw=True)


def of_ctranslate2(
    folder: Path, precision: str, streams: int, threads: int, batch: int
) -> Translate:
    translator = ctranslate2.Translator(
        str(folder / "ctranslate2"),
        device="auto",
        compute_type="float32" if precision == "fp32" else "int8",
        inter_threads=streams,
        intra_threads=threads,
    )

    def translate(lines: list[str]) -> list[str]:
        sources = [[*tokenizer.tokenize(REQUEST + line), tokenizer.eos_token] for line in lines]
        found = translator.translate_batch(
            sources,
            max_batch_size=batch,
            beam_size=BEAM,
            length_penalty=0,
            max_decoding_length=max(map(len, sources)) + EXTRA_LENGTH,
        )
        outputs = [tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in found]
        return tokenizer.batch_decode(outputs, skip_special_tokens=True)

    return translate


def of_transformers(
    precision: str, batch: int = 16, beam: int = BEAM, name: str = NAME
) -> Translate:
    """Batched by length. Its int8 is PyTorch's dynamic quantization, which needs a CPU."""
    device = "cuda" if torch.cuda.is_available() and precision == "fp32" else "cpu"
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name).to(device)
    if precision == "int8":
        model = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear})

    def translate(lines: list[str]) -> list[str]:
        ordered, found = sorted(lines, key=len), []
        for first in range(0, len(lines), batch):
            requests = [REQUEST + line for line in ordered[first : first + batch]]
            sources = tokenizer(requests, padding=True, return_tensors="pt").to(device)
            longest = sources.input_ids.shape[1] + EXTRA_LENGTH
            outputs = model.generate(
                **sources, num_beams=beam, length_penalty=0, max_new_tokens=longest
            )
            limits = sources.attention_mask.sum(axis=1) + EXTRA_LENGTH  # Each line has its own.
            outputs = [row[:limit] for row, limit in zip(outputs, limits, strict=True)]
            found += tokenizer.batch_decode(outputs, skip_special_tokens=True)
        return list(map(dict(zip(ordered, found, strict=True)).__getitem__, lines))

    return translate
