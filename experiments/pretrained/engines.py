"""bart-large-cnn and whisper-tiny in each engine, as functions from lines to lines."""

import html
import re
from collections.abc import Callable
from pathlib import Path

import ctranslate2
import numpy as np
import soundfile
import torch
import transformers
from scipy.signal import resample_poly

import t2t
from experiments.real_text import lines_of
from t2t.tasks import datasets

BART, WHISPER = "facebook/bart-large-cnn", "openai/whisper-tiny"

Predict = Callable[[list[str]], list[str]]

transformers.logging.disable_progress_bar()
transformers.logging.set_verbosity_error()


def articles() -> list[str]:
    """The documents of newstest2014 that were written in English and have 150 to 600 words."""
    text = "\n".join(lines_of("newstest/sgm/newstest2014-deen-src.en.sgm"))
    documents = re.findall(r'origlang="en">(.*?)</doc>', text, re.DOTALL)
    words = (html.unescape(re.sub("<.*?>", " ", document)).split() for document in documents)
    return [" ".join(each) for each in words if 150 <= len(each) <= 600]


def spoken_digits() -> tuple[list[str], list[str]]:
    """The test set's files and words."""
    (table,) = datasets.PUBLISHED["spoken-digits/test"].fetch("spoken-digits/test", ("", ""))
    rows = [line.split("\t") for line in table.read_text().splitlines()[1:]]
    return [str(table.with_name(name)) for name, _ in rows], [word for _, word in rows]


def features(paths: list[str]) -> np.ndarray:
    recordings = [soundfile.read(path, dtype="float32") for path in paths]
    samples = [resample_poly(each, 16_000, rate) for each, rate in recordings]
    extractor = transformers.WhisperFeatureExtractor()
    return extractor(samples, sampling_rate=16_000, return_tensors="np").input_features


def in_batches(predict: Predict, size: int) -> Predict:
    def whole(lines: list[str]) -> list[str]:
        ordered = sorted(lines, key=len)
        batches = (predict(ordered[n : n + size]) for n in range(0, len(lines), size))
        outputs = [" ".join(text.split()) for batch in batches for text in batch]
        return list(map(dict(zip(ordered, outputs, strict=True)).__getitem__, lines))

    return whole


def ours(name: str, precision: str, folder: Path) -> Predict:
    model = name if precision == "fp32" else t2t.quantize(name, folder / "t2t-int8")
    return t2t.load(model, source_lang="en" if name == WHISPER else None).predict


def their_model(name: str) -> transformers.PreTrainedModel:
    kind = "SpeechSeq2Seq" if name == WHISPER else "Seq2SeqLM"
    return getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name)


def of_transformers(name: str, precision: str = "fp32", **search: int) -> Predict:
    """Its int8 is PyTorch's dynamic quantization."""
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(name), their_model(name)
    if precision == "int8":
        model = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}, inplace=True)

    def predict(lines: list[str]) -> list[str]:
        if name == WHISPER:
            outputs = model.generate(torch.from_numpy(features(lines)), language="en", **search)
        else:
            inputs = tokenizer(lines, padding=True, return_tensors="pt")
            outputs = model.generate(**inputs, **search)
        return tokenizer.batch_decode(outputs, skip_special_tokens=True)

    return in_batches(predict, 8)


def of_ctranslate2(name: str, precision: str, folder: Path) -> Predict:
    tokenizer, converted = transformers.AutoTokenizer.from_pretrained(name), folder / "ctranslate2"
    if not converted.exists():
        ctranslate2.converters.TransformersConverter(name).convert(str(converted))
    kind = ctranslate2.models.Whisper if name == WHISPER else ctranslate2.Translator
    compute_type, threads = {"fp32": "float32"}.get(precision, precision), torch.get_num_threads()
    model = kind(str(converted), compute_type=compute_type, intra_threads=threads)

    def transcribe(paths: list[str]) -> list[str]:
        prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
        windows = ctranslate2.StorageView.from_array(np.ascontiguousarray(features(paths)))
        results = model.generate(windows, [prompt] * len(paths), beam_size=1)
        return [tokenizer.decode(r.sequences_ids[0], skip_special_tokens=True) for r in results]

    def summarize(lines: list[str]) -> list[str]:
        """With the published search, as far as CTranslate2 can follow it."""
        results = model.translate_batch(
            [tokenizer.convert_ids_to_tokens(ids) for ids in tokenizer(lines).input_ids],
            target_prefix=[["<s>"]] * len(lines),
            beam_size=4,
            length_penalty=2,
            no_repeat_ngram_size=3,
            min_decoding_length=55,
            max_decoding_length=141,
        )
        outputs = [tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in results]
        return tokenizer.batch_decode(outputs, skip_special_tokens=True)

    return in_batches(transcribe if name == WHISPER else summarize, 8)
