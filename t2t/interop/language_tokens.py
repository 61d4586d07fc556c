"""Reading the vocabulary and the language tokens of an mBART, an M2M-100 or an NLLB."""

import re
from pathlib import Path
from typing import Any

import sentencepiece

from t2t.data.tokenizers.imported import ImportedTokenizer, Template
from t2t.errors import UserError
from t2t.interop import family, subwords, vocabulary
from t2t.tasks.translation import Translation

SUBWORDS_FILE = "sentencepiece.bpe.model"
# How each tokenizer spells a language. The group is what t2t calls it.
SPELLINGS = {
    "M2M100": re.compile(r"__([a-z]{2,3})__"),
    "Nllb": re.compile(r"([a-z]{3}_[A-Z][a-z]{3})"),
    "MBart": re.compile(r"([a-z]{2})_[A-Z]{2}"),
}
_FAIRSEQ_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
_MARKERS = re.compile(r"</?s>|<pad>|<unk>|<mask>|madeupword\d+")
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


def read_task(config: dict[str, Any], folder: Path, longest: int) -> Translation:
    about = vocabulary.optional_json(folder, "tokenizer_config.json")
    name = about.get("tokenizer_class") or config.get("tokenizer_class") or ""
    if name and not name.startswith((*SPELLINGS, "PreTrainedTokenizerFast", "TokenizersBackend")):
        raise UserError(
            f"Its tokenizer is a {name}, and t2t reads those of mBART, M2M-100 and NLLB."
        )
    model, ids = _subwords_and_ids(folder, about)
    tags = {match[1]: token for piece, token in ids.items() if (match := spelling_of(piece))}
    if not tags:
        raise UserError(
            "Its tokenizer's files list no language tokens. Save it again with transformers."
        )
    is_mbart_25 = config["model_type"] == "mbart" and not _is_mbart_50(name, len(tags))
    template = _template(is_mbart_25, about)
    by_id = {token: language for language, token in tags.items()}
    first = config.get("decoder_start_token_id" if is_mbart_25 else "forced_bos_token_id")
    target, end_id = by_id.get(first or -1, ""), config.get("eos_token_id", 2)
    if "forced_bos_token_id" in config and (is_mbart_25 or not target):
        raise UserError("Its forced_bos_token_id is not a language token that t2t can force.")
    markers = {token for piece, token in ids.items() if _MARKERS.fullmatch(piece)} | set(by_id)
    unknown_id, size = ids["<unk>"], config["vocab_size"]
    numbering = vocabulary.numbering_of(
        vocabulary.in_order(
            {piece: n for piece, n in ids.items() if n < size or n not in markers - set(by_id)},
            size,
        ),
        size,
        vocabulary.added_tokens(folder),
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
    # transformers saves English as the source whether or not anybody chose it.
    named = str(about.get("src_lang") or "") if target else ""
    source = by_id.get(ids.get(named, ids.get(f"__{named}__", -1)), "")
    source = "" if source == target else source
    return Translation(
        ImportedTokenizer.of(model, model, numbering), source, target, longest, tuple(tags)
    )


def _is_mbart_50(tokenizer_class: str, languages: int) -> bool:
    if tokenizer_class.startswith("MBart"):
        return tokenizer_class.startswith("MBart50")
    return languages > _MBART_25_LANGUAGES


def _template(is_mbart_25: bool, about: dict[str, Any]) -> Template:
    """Where the language tokens go. The first mBART's decoder starts from the target's."""
    if is_mbart_25:
        return Template(after_source=("source",), starts_from_target=True)
    if about.get("legacy_behaviour"):
        return Template(after_source=("source",), before_target=("target",))
    return Template(before_source=("source",), before_target=("target",))


def spelling_of(piece: str) -> re.Match[str] | None:
    if "_" not in piece:
        return None
    return next(filter(None, (pattern.fullmatch(piece) for pattern in SPELLINGS.values())), None)


def _subwords_and_ids(folder: Path, about: dict[str, Any]) -> tuple[bytes, dict[str, int]]:
    """The SentencePiece model, and the id of every piece and special token."""
    saved = vocabulary.optional_json(folder, "tokenizer.json")
    if saved and not (folder / SUBWORDS_FILE).is_file():
        model = subwords.sentencepiece_of(saved)
    else:
        model = family.required(folder, SUBWORDS_FILE).read_bytes()
    if not (
        ids := subwords.ids_of(saved) if saved else vocabulary.optional_json(folder, "vocab.json")
    ):
        processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        pieces = processor.id_to_piece(list(range(3, processor.get_piece_size())))
        ids = {piece: token for token, piece in enumerate([*_FAIRSEQ_SPECIALS, *pieces])}
    added = {each["content"]: token for token, each in vocabulary.added_tokens(folder).items()}
    # Without ids of their own, the language tokens follow the subwords in the order of their list.
    lists = vocabulary.optional_json(folder, "special_tokens_map.json") | {
        k: v for k, v in about.items() if v
    }
    listed = lists.get("additional_special_tokens") or lists.get("extra_special_tokens") or []
    names = [each["content"] if isinstance(each, dict) else each for each in listed]
    names += [
        f"__{code}__" for code in _NAMED_LISTS.get(about.get("language_codes", ""), "").split()
    ]
    names = list(dict.fromkeys(names))
    following = {name: token for token, name in enumerate(filter(spelling_of, names), len(ids))}
    return model, following | ids | added
