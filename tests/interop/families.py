"""Tiny models of fairseq's and Google's families, with the published ones' ids and settings.

transformers makes, trains and saves them. They learn a synthetic word-for-word translation.
"""

import json
from random import Random

import pytest

from tests import toys
from tests.interop import saved

LAYERS = {"d_model": 32, "dropout": 0.0, "attention_dropout": 0.0, "init_std": 0.1}
for stack in "encoder", "decoder":
    LAYERS |= {f"{stack}_layers": 1, f"{stack}_ffn_dim": 48, f"{stack}_attention_heads": 2}
    LAYERS[f"{stack}_layerdrop"] = 0.0
FAIRSEQ_IDS = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 2}
WORDS = [*toys.WORDS, *toys.WORDS.values()]
# Words that the corpus lacks, so that trimming has something to remove.
UNUSED = ["casa", "perro", "gato", "rojo", "grande", "corre", "mañana", "siempre"]
# For each family: the classes, the kind of subwords, English and German, and its own settings.
KINDS = {
    "nllb": ("M2M100", "Nllb", "bpe", ("eng_Latn", "deu_Latn"), {"activation_function": "relu"}),
    "m2m": ("M2M100", "M2M100", "bpe", ("en", "de"), {"activation_function": "relu"}),
    "mbart50": ("MBart", "MBart50", "unigram", ("en_XX", "de_DE"), {"activation_function": "relu"}),
    "mbart": ("MBart", "MBart", "unigram", ("en_XX", "de_DE"), {"activation_function": "gelu"}),
}


def train(model, tokenizer, sources_of=lambda lines: lines, steps=250):
    torch, random = pytest.importorskip("torch"), Random(0)
    torch.set_num_threads(1)
    optimizer = torch.optim.Adam(model.train().parameters(), 0.01)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.01 * min(1, (step + 1) / 10, 2 - 2 * step / steps)
        lines = [random.choices(list(toys.WORDS), k=random.randint(1, 3)) for _ in range(32)]
        targets = [" ".join(map(toys.WORDS.get, line)) for line in lines]
        sources = sources_of([" ".join(line) for line in lines])
        batch = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
        batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()
    return model.eval()


def _made(name, **settings):
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("torch").manual_seed(0)
    kind = "MTModel" if name == "Marian" else "ForConditionalGeneration"
    return getattr(transformers, name + kind)(getattr(transformers, f"{name}Config")(**settings))


def with_language_tokens(folder, name):
    transformers = pytest.importorskip("transformers")
    architecture, tokenizer_name, method, (english, german), settings = KINDS[name]
    folder.mkdir(parents=True)
    subwords = saved.subwords([*WORDS, *UNUSED], 120, model_type=method)
    (folder / "sentencepiece.bpe.model").write_bytes(subwords)
    languages = {"src_lang": english, "tgt_lang": german}
    if name == "m2m":
        pieces = ["<s>", "<pad>", "</s>", "<unk>", *reversed(saved.pieces(subwords)[3:])]
        (folder / "vocab.json").write_text(json.dumps({p: n for n, p in enumerate(pieces)}))
        files = (str(folder / file) for file in ("vocab.json", "sentencepiece.bpe.model"))
        tokenizer = transformers.M2M100Tokenizer(*files, **languages)
        size = len(pieces) + 100 + 8
    else:
        if name == "nllb":
            codes = transformers.models.nllb.tokenization_nllb.FAIRSEQ_LANGUAGE_CODES
            languages["extra_special_tokens"] = list(codes)
        tokenizer = getattr(transformers, f"{tokenizer_name}Tokenizer").from_pretrained(
            folder, **languages
        )
        size = len(tokenizer) + (2 if name == "nllb" else 0)
    model = _made(
        architecture, **LAYERS | FAIRSEQ_IDS | settings, vocab_size=size, scale_embedding=True
    )
    train(model, tokenizer).generation_config.update(
        max_length=200, num_beams=5, early_stopping=True
    )
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def bart(folder):
    """As bart-large-cnn, with its generation settings scaled down."""
    transformers, tokenizers = map(pytest.importorskip, ["transformers", "tokenizers"])
    folder.mkdir(parents=True)
    learned = tokenizers.ByteLevelBPETokenizer()
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    learned.train_from_iterator(
        [*WORDS, " ".join(WORDS)] * 9, 400, special_tokens=special, show_progress=False
    )
    learned.save_model(str(folder))
    tokenizer = transformers.BartTokenizer.from_pretrained(folder)
    settings = {"vocab_size": len(tokenizer), "max_position_embeddings": 64}
    model = train(_made("Bart", **LAYERS | FAIRSEQ_IDS | settings), tokenizer)
    search = {
        "num_beams": 4,
        "length_penalty": 2.0,
        "early_stopping": True,
        "no_repeat_ngram_size": 3,
    }
    model.generation_config.update(**search, min_length=6, max_length=20, forced_bos_token_id=0)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def mt5(folder):
    """Its output layer is a table of its own, though transformers 5 calls it tied."""
    transformers, torch = map(pytest.importorskip, ["transformers", "torch"])
    folder.mkdir(parents=True)
    subwords = saved.subwords(WORDS, pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    (folder / "spiece.model").write_bytes(subwords)
    tokenizer = transformers.T5Tokenizer.from_pretrained(folder, extra_ids=0)
    shape = saved.T5 | {"d_model": 32, "d_kv": 16, "dropout_rate": 0.0}
    model = _made("MT5", **shape, vocab_size=len(tokenizer) + 12)
    model.lm_head.weight = torch.nn.Parameter(0.1 * torch.randn_like(model.lm_head.weight))
    train(model, tokenizer, steps=900).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def separate_marian(folder):
    transformers = pytest.importorskip("transformers")
    folder.mkdir(parents=True)
    sizes = {}
    for side, words, name in (
        ("source", [*toys.WORDS, *UNUSED], "vocab"),
        ("target", toys.WORDS.values(), "target_vocab"),
    ):
        (folder / f"{side}.spm").write_bytes(subwords := saved.subwords(words))
        pieces = ["</s>", "<unk>", *saved.pieces(subwords)[3:], "<pad>"]
        (folder / f"{name}.json").write_text(json.dumps({p: n for n, p in enumerate(pieces)}))
        sizes[side] = len(pieces)
    files = (
        str(folder / name)
        for name in ("source.spm", "target.spm", "vocab.json", "target_vocab.json")
    )
    tokenizer = transformers.MarianTokenizer(
        *files, source_lang="en", target_lang="de", separate_vocabs=True
    )
    pad = sizes["target"] - 1  # transformers has one id for both sides' padding.
    ids = {"pad_token_id": pad, "decoder_start_token_id": pad, "eos_token_id": 0}
    settings = {"vocab_size": sizes["source"], "decoder_vocab_size": sizes["target"]}
    model = _made(
        "Marian", **saved.MARIAN | LAYERS | ids | settings, share_encoder_decoder_embeddings=False
    )
    train(model, tokenizer).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
