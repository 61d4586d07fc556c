"""Tiny models with random weights, as transformers saves them."""

import io
import json
import math
from random import Random

import pytest
import sentencepiece

from tests import toys

SOURCES = ["red dog runs", "two big cat", "cat", "big red cat runs two dog"]
TARGETS = ["rot Hund läuft", "zwei groß Katze", "Katze", "groß rot Katze läuft zwei Hund"]
T5 = {"d_model": 16, "d_ff": 24, "d_kv": 5, "num_heads": 2, "num_layers": 1}
T5 |= {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 10}
MARIAN = {"d_model": 16, "activation_function": "swish", "scale_embedding": True}
for stack in "encoder", "decoder":
    MARIAN |= {f"{stack}_layers": 1, f"{stack}_ffn_dim": 24, f"{stack}_attention_heads": 2}


def subwords(words, size=60, **ids):
    random, model = Random(0), io.BytesIO()
    lines = (" ".join(random.choices(list(words), k=4)) for _ in range(200))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines,
        model_writer=model,
        vocab_size=size,
        hard_vocab_limit=False,
        minloglevel=2,
        **ids,
    )
    return model.getvalue()


def pieces(model):
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    return processor.id_to_piece(list(range(processor.get_piece_size())))


def jittered(kind, config):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    model = kind(config).eval()
    for name, tensor in model.state_dict().items():
        if "embed_positions" not in name:
            tensor += 0.2 * torch.randn_like(tensor)
    return model


def t5(folder, **changes):
    transformers = pytest.importorskip("transformers")
    words = [*toys.WORDS, *toys.WORDS.values(), "translate English to German: French:"]
    model = subwords(words, pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    tasks = {
        f"translation_en_to_{code}": {"prefix": f"translate English to {name}: "}
        for code, name in {"de": "German", "fr": "French"}.items()
    }
    settings = {"vocab_size": len(pieces(model)) + 128, "task_specific_params": tasks}
    config = transformers.T5Config(**T5 | settings | changes, decoder_start_token_id=0)
    jittered(transformers.T5ForConditionalGeneration, config).save_pretrained(folder)
    (folder / "spiece.model").write_bytes(model)
    return folder


def t5_that_writes(folder, written, chances_of_ending=()):
    """A T5 that is sure of one output, whatever its source. `written` are distinct pieces.

    After each of the first pieces it may end early, with its entry of `chances_of_ending`.
    """
    torch, files = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    path = t5(folder, feed_forward_proj="gated-gelu") / "model.safetensors"
    ids = list(map(pieces((folder / "spiece.model").read_bytes()).index, written))
    weights = files.load_file(path)
    for name, tensor in weights.items():  # The decoder then sees only its last token.
        if name.endswith((".o.weight", ".wo.weight", "shared.weight")):
            tensor.zero_()
    weights["decoder.final_layer_norm.weight"].fill_(1)
    weights["lm_head.weight"] = torch.zeros_like(weights["shared.weight"])
    for place, (last, following) in enumerate(zip([0, *ids], [*ids, 1], strict=True)):
        weights["shared.weight"][last, place] = 1
        weights["lm_head.weight"][following, place] = 20
    for place, chance in enumerate(chances_of_ending, 1):
        weights["lm_head.weight"][1, place] = 20 + math.log(chance / (1 - chance))
    files.save_file(weights, path, {"format": "pt"})
    untied = {"tie_word_embeddings": False, "scale_decoder_outputs": True}
    config = json.loads((folder / "config.json").read_text()) | untied
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def madlad(folder, tags=("<2de>", "<2fr>", "<2translate>")):
    """As MADLAD-400: unknown 0, which the decoder starts from, padding 1, end 2, tags and bytes."""
    transformers = pytest.importorskip("transformers")
    special = {"unk_id": 0, "bos_id": 1, "eos_id": 2, "byte_fallback": True}
    model = subwords(
        [*toys.WORDS, *toys.WORDS.values()], 320, user_defined_symbols=list(tags), **special
    )
    ids = {"decoder_start_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    shape = T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
    config = transformers.T5Config(**shape, **ids, vocab_size=len(pieces(model)))
    jittered(transformers.T5ForConditionalGeneration, config).save_pretrained(folder)
    (folder / "spiece.model").write_bytes(model)
    about = {"tokenizer_class": "T5Tokenizer", "extra_ids": 0, "pad_token": "<s>", "legacy": False}
    (folder / "tokenizer_config.json").write_text(json.dumps(about))
    return folder


def marian(folder, tags=(), **changes):
    """Laid out as OPUS-MT: two SentencePiece models, one vocab.json, and padding last."""
    transformers = pytest.importorskip("transformers")
    folder.mkdir(parents=True)
    sides = {"source": subwords(toys.WORDS), "target": subwords(toys.WORDS.values())}
    known = sorted({piece for model in sides.values() for piece in pieces(model)[3:]})
    ids = {piece: n for n, piece in enumerate(["</s>", "<unk>", *tags, *known, "<pad>"])}
    for side, model in sides.items():
        (folder / f"{side}.spm").write_bytes(model)
    (folder / "vocab.json").write_text(json.dumps(ids))
    files = (str(folder / name) for name in ("source.spm", "target.spm", "vocab.json"))
    languages = {"source_lang": "en", "target_lang": "gem" if tags else "de"}
    transformers.MarianTokenizer(*files, **languages).save_pretrained(folder)
    special = {"pad_token_id": ids["<pad>"], "decoder_start_token_id": ids["<pad>"]}
    special |= {"eos_token_id": 0, "forced_eos_token_id": 0, "max_position_embeddings": 512}
    config = transformers.MarianConfig(**MARIAN | special | changes, vocab_size=len(ids))
    model = jittered(transformers.MarianMTModel, config)
    # Its converter adds the row for padding as zeros, and keeps it out of the search.
    model.model.decoder.embed_tokens.weight.data[-1] = model.final_logits_bias[0, -1] = 0
    model.generation_config.update(bad_words_ids=[[ids["<pad>"]]], renormalize_logits=True)
    model.save_pretrained(folder)
    return folder
