"""A published model's generation settings: those that t2t follows, and those that it does not."""

from pathlib import Path
from typing import Any

from t2t.config import DecodeConfig, validate
from t2t.errors import UserError
from t2t.interop.tokenizer_files import read_optional_json

_IDS = "pad_token_id", "eos_token_id", "decoder_start_token_id"
# transformers' settings that change an output, each with the value at which it changes nothing.
SEARCH = {  # The settings that `read_search` reads.
    "num_beams": 1,
    "length_penalty": 1,
    "early_stopping": False,
    "no_repeat_ngram_size": 0,
    "min_length": 0,
    "min_new_tokens": 0,
    "max_length": 20,
    "max_new_tokens": None,
}
_DEFAULTS = SEARCH | {
    "forced_bos_token_id": None,
    "forced_decoder_ids": None,
    "suppress_tokens": None,
    "begin_suppress_tokens": None,
    "do_sample": False,
    "temperature": 1,
    "top_k": 50,
    "top_p": 1,
    "min_p": None,
    "typical_p": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "repetition_penalty": 1,
    "encoder_repetition_penalty": 1,
    "encoder_no_repeat_ngram_size": 0,
    "num_beam_groups": 1,
    "diversity_penalty": 0,
    "penalty_alpha": None,
    "bad_words_ids": None,
    "force_words_ids": None,
    "sequence_bias": None,
    "stop_strings": None,
    "exponential_decay_length_penalty": None,
    "guidance_scale": None,
    "num_return_sequences": 1,
    "max_time": None,
    "language": None,
    "task": "transcribe",
    "return_timestamps": False,
    "no_speech_threshold": None,
    "logprob_threshold": None,
    "compression_ratio_threshold": None,
    "condition_on_prev_tokens": False,
}


def merge_into_config(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Return `config` with its generation settings replaced by those of generation_config.json.

    A setting that is at its default, and so changes no output, is left out.
    """
    if generation := read_optional_json(folder, "generation_config.json"):
        given = {key: value for key, value in generation.items() if value is not None}
        config = {key: value for key, value in config.items() if key not in _DEFAULTS} | given
    merged = {
        k: v
        for k, v in config.items()
        if v not in (None, []) and (k not in _DEFAULTS or v != _DEFAULTS[k])
    }
    # A max_length of 20 in config.json is only transformers' default. In generation_config.json
    # someone chose the value, so keep it even if it is 20.
    if generation.get("max_length"):
        merged["max_length"] = generation["max_length"]
    for key in _IDS:
        if isinstance(ids := merged.get(key), list):
            if len(set(ids)) != 1:
                raise UserError(f"Its {key} is {ids}, and t2t takes one id.")
            merged[key] = ids[0]
    return merged


def refuse_forced_tokens(config: dict[str, Any]) -> None:
    """Refuse a T5 or a Marian whose outputs must begin with certain tokens."""
    for key in "forced_bos_token_id", "forced_decoder_ids":
        if key in config:
            raise UserError(f"It sets {key}, and t2t cannot force that token in such a model.")


def read_search(config: dict[str, Any]) -> DecodeConfig:
    """Read the search settings in transformers' `config`.

    Its `min_length` and `max_length` count the start token and t2t's do not, so 1 is subtracted.
    """
    settings = {
        "beam": config.get("num_beams", 1),
        "alpha": config.get("length_penalty", 1),
        "length_penalty": "power",
        "early_stopping": config.get("early_stopping") is True,
        "no_repeat": config.get("no_repeat_ngram_size"),
        "min_length": config.get("min_new_tokens") or max(0, config.get("min_length", 0) - 1),
        "max_length": config.get("max_new_tokens") or config.get("max_length", 1) - 1 or None,
    }
    return validate(DecodeConfig, settings, "its generation settings")


def differing_search(config: dict[str, Any], decode: DecodeConfig) -> list[str]:
    """List the search settings in `config` that `decode` does not follow, as "name=value"."""
    differing = (key for key in SEARCH if key != "num_beams" or config.get(key) != decode.beam)
    return [f"{key}={config[key]}" for key in differing if key in config]


def not_followed(config: dict[str, Any], followed: set[str], never_written: set[int]) -> list[str]:
    """List the generation settings in `config` that are not in `followed`, as "name=value".

    A setting that bans tokens is not listed if all its tokens are in `never_written`.
    """
    banned = {"suppress_tokens": config.get("suppress_tokens", [])}
    banned["bad_words_ids"] = [
        ids[0] if len(ids) == 1 else -1 for ids in config.get("bad_words_ids", [])
    ]
    followed = followed | {key for key, ids in banned.items() if never_written.issuperset(ids)}
    if config.get("early_stopping") == "never":
        followed -= {"early_stopping"}
    return [
        f"{key}={config[key]!s:.40}" for key in _DEFAULTS if key in config and key not in followed
    ]
