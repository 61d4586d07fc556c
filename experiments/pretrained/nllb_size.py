"""The time and memory that a model of NLLB-600M's size takes.

    python -m experiments.pretrained.nllb_size

The weights are random, and saved by transformers as one pytorch_model.bin, as the published ones
are. The vocabulary is synthetic: subwords of newstest, and made-up ones up to the true size. A
random model never ends a sentence, so each translation is as long as the search allows.
"""

import os
import tempfile
from pathlib import Path

import torch
import transformers
from sentencepiece import sentencepiece_model_pb2

from experiments.measuring import T2T, measure
from experiments.real_text import english_and_german
from tests.interop import saved

_SUBWORDS = 256_000
_CONFIG = {"vocab_size": 256_206, "d_model": 1024, "activation_function": "relu"}
for _stack in "encoder", "decoder":
    _CONFIG |= {f"{_stack}_layers": 12, f"{_stack}_ffn_dim": 4096, f"{_stack}_attention_heads": 16}


def make(folder: Path) -> None:
    english, german = english_and_german(2013)
    subwords = sentencepiece_model_pb2.ModelProto.FromString(  # type: ignore[attr-defined]
        saved.subwords([*english, *german], 8000, model_type="bpe")
    )
    for number in range(_SUBWORDS - len(subwords.pieces)):
        letters = chr(0x4E00 + number // 512) + chr(0x4E00 + number % 512)
        subwords.pieces.add(piece=letters, score=-1e4 - number)
    folder.mkdir()
    (folder / "sentencepiece.bpe.model").write_bytes(subwords.SerializeToString())
    codes = list(transformers.models.nllb.tokenization_nllb.FAIRSEQ_LANGUAGE_CODES)
    tokenizer = transformers.NllbTokenizer.from_pretrained(folder, extra_special_tokens=codes)
    tokenizer.save_pretrained(folder)
    config = transformers.M2M100Config(**_CONFIG)
    config.save_pretrained(folder)
    model = transformers.M2M100ForConditionalGeneration(config)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    size = model.num_parameters()
    print(f"{size:,} parameters, {4 * size / 1e9:.2f} GB in fp32", flush=True)


def main(folder: Path) -> None:
    os.chdir(folder)
    os.environ["T2T_CACHE"] = str(folder / "cache")
    make(folder / "nllb")
    for language, lines in zip(("en", "de"), english_and_german(2013), strict=True):
        Path(f"news.{language}").write_text("\n".join(lines) + "\n")
    Path("line.txt").write_text("The house is old.\n")
    languages = ["--from", "en", "--to", "de"]
    load = "import t2t; t2t.load('nllb', source_lang='en', target_lang='de')"
    measure("First load, which converts it", ["-c", load])
    measure("Load", ["-c", load])
    measure("Translate", [*T2T, "translate", "nllb", *languages, "--input", "line.txt"])
    for trim in "false", "true":
        settings = ["adapt.method=lora", f"train.trim_vocabulary={trim}", "train.steps=3"]
        settings += ["train.batch_tokens=256", "train.log_every=1", "data.max_length=64"]
        Path("lora.yaml").write_text("data: {train: news, source_lang: en, target_lang: de}\n")
        command = ["train", "lora.yaml", *settings, "--init", "nllb", "--run", trim]
        measure(f"Three LoRA steps, train.trim_vocabulary={trim}", [*T2T, *command])
        print(Path(trim, "metrics.jsonl").read_text().splitlines()[-1], flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
