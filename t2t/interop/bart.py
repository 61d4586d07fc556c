"""BART, mBART, M2M-100 and NLLB: fairseq's Transformers, which differ in norms and positions."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece

from t2t.config import ModelConfig
from t2t.data.tokenizers.imported import ImportedTokenizer, Template
from t2t.errors import UserError
from t2t.interop import family, tokenizer_files
from t2t.interop.family import TensorMapping
from t2t.interop.tensors import Tensors
from t2t.interop.tokenizer_files import pieces_by_id, read_added_tokens, read_optional_json
from t2t.tasks.task import Task
from t2t.tasks.text_to_text import TextToText
from t2t.tasks.translation import Translation

_LEARNED = {"positions": "learned", "separate_positions": True, "embedding_norm": True}
_MODEL_TYPES: dict[str, dict[str, Any]] = {
    "bart": _LEARNED | {"norm": "post"},
    "mbart": _LEARNED | {"norm": "pre"},
    "m2m_100": {
        "positions": "fairseq",
        "norm": "pre",
        "embedding_norm": False,
        "output_bias": False,
    },
}
_CLASSES = {"bart": "Bart", "mbart": "MBart", "m2m_100": "M2M100"}
_UNUSED_POSITIONS = 2  # fairseq never reads the first two rows of its learned positions.
FOLLOWED_SETTINGS = {"forced_bos_token_id"}
SUBWORDS_FILE = "sentencepiece.bpe.model"
# How each of transformers' tokenizers spells a language token. The regex captures the language
# code.
LANGUAGE_TOKENS = {
    "M2M100": re.compile(r"__([a-z]{2,3})__"),
    "Nllb": re.compile(r"([a-z]{3}_[A-Z][a-z]{3})"),
    "MBart": re.compile(r"([a-z]{2})_[A-Z]{2}"),
}
_GENERIC_TOKENIZERS = "PreTrainedTokenizerFast", "TokenizersBackend"
_FAIRSEQ_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
_SPECIAL_TOKEN = re.compile(r"</?s>|<pad>|<unk>|<mask>|madeupword\d+")
_MBART_25_LANGUAGES = 25
# transformers 5 saves only the name of M2M-100's list of languages.
_NAMED_LISTS = {
    "m2m100": (
        "af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl "
        "gu ha he hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml "
        "mn mr ms my ne nl no ns oc or pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th "
        "tl tn tr uk ur uz vi wo xh yi yo zh zu "
    ),
    "wmt21": "en ha is ja cs ru zh de",
}


def read_model_config(config: dict[str, Any], tensors: Tensors) -> dict[str, Any]:
    """Return `ModelConfig` fields, and remove from `tensors` those that t2t does not store.

    Those are copies of tied embeddings, sinusoid tables, and an output bias that is all zeros.
    """
    kind = _MODEL_TYPES[config["model_type"]]
    if config["model_type"] == "m2m_100":
        config = {"scale_embedding": True, "activation_function": "relu"} | config
        for stack in "encoder", "decoder":
            tensors.pop(f"model.{stack}.embed_positions.weights", None)
    # A model that was saved without its output layer has no "model." before its tensors' names.
    for name in [name for name in tensors if name.startswith(("shared.", "encoder.", "decoder."))]:
        tensors[f"model.{name}"] = tensors.pop(name)
    for stack in "encoder", "decoder":  # fairseq stores its format's version as a tensor.
        tensors.pop(f"model.{stack}.version", None)
    if not (has_bias := bool(np.any(tensors.get(family.OUTPUT_BIAS, 0)))):
        tensors.pop(family.OUTPUT_BIAS, None)
    tables = {"embeddings": family.read_bart_tying(config, tensors), "output_bias": has_bias}
    limit = {"max_positions": _max_positions(config)}
    return family.read_bart_layout(config) | tables | kind | limit


def read_task(config: dict[str, Any], folder: Path) -> Task:
    if config["model_type"] != "bart":
        return _read_multilingual_task(config, folder)
    forced = config.get("forced_bos_token_id")
    template = Template(
        before_source=(config.get("bos_token_id", 0),),
        before_target=() if forced is None else (forced,),
    )
    tokenizer = tokenizer_files.read_byte_level_tokenizer(config, folder, template=template)
    return TextToText(tokenizer, "source", "target", _max_positions(config))


def unsupported_settings(model: ModelConfig) -> list[str]:
    allowed = {key: (value,) for key, value in _MODEL_TYPES[_model_type(model)].items()}
    return family.unsupported_in_bart_layout(model, embeddings=("shared",), **allowed)


def export_model_config(model: ModelConfig) -> dict[str, Any]:
    kind = _model_type(model)
    return family.export_bart_layout(model) | {
        "model_type": kind,
        "architectures": [f"{_CLASSES[kind]}ForConditionalGeneration"],
        "max_position_embeddings": model.max_positions,
        **dict.fromkeys(["encoder_layerdrop", "decoder_layerdrop"], 0.0),
    }


def tensor_mapping(model: ModelConfig, name: str) -> TensorMapping:
    stacks = {"embeddings.source_positions": "encoder", "embeddings.positions": "decoder"}
    if name not in stacks:
        return family.bart_tensor_mapping(model, name)
    # t2t scales learned positions by √d_model along with the embeddings, and fairseq does not.
    scale = np.float32(model.d_model**0.5 if model.scale_embeddings else 1)
    return TensorMapping(
        f"model.{stacks[name]}.embed_positions.weight",
        lambda x: np.pad(x * scale, [(_UNUSED_POSITIONS, 0), (0, 0)]),
        lambda x: x[_UNUSED_POSITIONS:] / scale,
    )


def _model_type(model: ModelConfig) -> str:
    if model.positions == "fairseq":
        return "m2m_100"
    return "bart" if model.norm == "post" else "mbart"


def _max_positions(config: dict[str, Any]) -> int:
    return config.get("max_position_embeddings", 1024)


def _read_multilingual_task(config: dict[str, Any], folder: Path) -> Translation:
    """Read the vocabulary and the language tokens of an mBART, an M2M-100 or an NLLB."""
    tokenizer_config = read_optional_json(folder, "tokenizer_config.json")
    name = tokenizer_config.get("tokenizer_class") or config.get("tokenizer_class") or ""
    if name and not name.startswith((*LANGUAGE_TOKENS, *_GENERIC_TOKENIZERS)):
        raise UserError(
            f"Its tokenizer is a {name}, and t2t reads those of mBART, M2M-100 and NLLB."
        )
    model, ids = _read_subwords_and_ids(folder, tokenizer_config)
    tags = {code: token for piece, token in ids.items() if (code := _language_of(piece))}
    if not tags:
        raise UserError(
            "Its tokenizer's files list no language tokens. Save it again with transformers."
        )
    is_mbart_25 = config["model_type"] == "mbart" and not _is_mbart_50(name, len(tags))
    template = _choose_template(is_mbart_25, tokenizer_config)
    by_id = {token: language for language, token in tags.items()}
    first = config.get("decoder_start_token_id" if is_mbart_25 else "forced_bos_token_id")
    target, end_id = by_id.get(first or -1, ""), config.get("eos_token_id", 2)
    if "forced_bos_token_id" in config and (is_mbart_25 or not target):
        raise UserError("Its forced_bos_token_id is not a language token that t2t can force.")
    markers = {*by_id, *(token for piece, token in ids.items() if _SPECIAL_TOKEN.fullmatch(piece))}
    unknown_id, size = ids["<unk>"], config["vocab_size"]
    # The tokenizer may list special tokens, such as <mask>, for which the embeddings have no row.
    rowless = {token for token in markers - by_id.keys() if token >= size}
    numbering = tokenizer_files.make_numbering(
        pieces_by_id({piece: n for piece, n in ids.items() if n not in rowless}, size),
        size,
        read_added_tokens(folder),
        markers=markers,
        pad_id=config.get("pad_token_id", 1),
        start_id=end_id if is_mbart_25 else config.get("decoder_start_token_id", end_id),
        end_id=end_id,
        unknown_id=unknown_id,
        tags=tags,
        template=template,
        language=target if is_mbart_25 else "",
        suppressed=sorted(token for token in markers - {end_id, unknown_id} if token < size),
    )
    # transformers saves English as `src_lang` by default, so trust `src_lang` only if a target
    # language is set too.
    named = str(tokenizer_config.get("src_lang") or "") if target else ""
    source = by_id.get(ids.get(named, ids.get(f"__{named}__", -1)), "")
    source = "" if source == target else source
    tokenizer = ImportedTokenizer.of(model, model, numbering)
    return Translation(tokenizer, source, target, _max_positions(config), tuple(tags))


def _is_mbart_50(tokenizer_class: str, languages: int) -> bool:
    if tokenizer_class.startswith("MBart"):
        return tokenizer_class.startswith("MBart50")
    return languages > _MBART_25_LANGUAGES


def _choose_template(is_mbart_25: bool, tokenizer_config: dict[str, Any]) -> Template:
    """Choose where the language tokens go in the source and the target.

    mBART-25 uses the target language's token as the decoder's start token.
    """
    if is_mbart_25:
        return Template(after_source=("source",), starts_from_target=True)
    if tokenizer_config.get("legacy_behaviour"):
        return Template(after_source=("source",), before_target=("target",))
    return Template(before_source=("source",), before_target=("target",))


def _language_of(piece: str) -> str | None:
    """Return the language code of a language token such as "__de__", or None for other pieces."""
    patterns = LANGUAGE_TOKENS.values() if "_" in piece else ()  # Most subwords skip the regexes.
    return next((match[1] for pattern in patterns if (match := pattern.fullmatch(piece))), None)


def _read_subwords_and_ids(
    folder: Path, tokenizer_config: dict[str, Any]
) -> tuple[bytes, dict[str, int]]:
    """Read the serialized SentencePiece model, and the id of every piece and special token."""
    saved = read_optional_json(folder, "tokenizer.json")
    if saved and not (folder / SUBWORDS_FILE).is_file():
        model = tokenizer_files.sentencepiece_from_json(saved)
    else:
        model = tokenizer_files.require_file(folder, SUBWORDS_FILE).read_bytes()
    ids = tokenizer_files.ids_in_json(saved) if saved else read_optional_json(folder, "vocab.json")
    if not ids:  # fairseq's four special tokens take the place of SentencePiece's three.
        processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        pieces = processor.id_to_piece(list(range(3, processor.get_piece_size())))
        ids = {piece: token for token, piece in enumerate([*_FAIRSEQ_SPECIALS, *pieces])}
    added = {each["content"]: token for token, each in read_added_tokens(folder).items()}
    # Language tokens for which the files give no ids are numbered after the subwords, in the order
    # in which the tokenizer's config lists them.
    lists = read_optional_json(folder, "special_tokens_map.json")
    lists |= {key: value for key, value in tokenizer_config.items() if value}
    listed = lists.get("additional_special_tokens") or lists.get("extra_special_tokens") or []
    names = [each["content"] if isinstance(each, dict) else each for each in listed]
    codes = _NAMED_LISTS.get(tokenizer_config.get("language_codes", ""), "").split()
    tags = filter(_language_of, dict.fromkeys([*names, *(f"__{code}__" for code in codes)]))
    following = {name: token for token, name in enumerate(tags, len(ids))}
    return model, following | ids | added
