"""Models that the Hugging Face Hub holds, by name."""

import fnmatch
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from t2t.errors import UserError
from t2t.runtime.console import notice
from t2t.runtime.files import is_cloud, locate, read_json

_FORCED = "hf:"
_SETTINGS = (
    "*config.json",
    "*vocab.json",
    "tokenizer.json",
    "added_tokens.json",
    "directions.json",
    "special_tokens_map.json",
    "merges.txt",
    "spiece.model",
    "sentencepiece.bpe.model",
    "*.spm",
)
_WEIGHTS = (
    ("model.safetensors",),
    ("model-*.safetensors", "model.safetensors.index.json"),
    ("pytorch_model.bin",),
    ("pytorch_model-*.bin", "pytorch_model.bin.index.json"),
)


def name_of(model: object) -> str | None:
    """The Hub name that `model` stands for, with any `@revision`, or None.

    A name that begins with a local folder is a path.
    """
    text = str(model)
    if text.startswith(_FORCED):
        return text.removeprefix(_FORCED)
    is_name = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?", text) and not is_cloud(locate(text))
    owner = text.split("/")[0]
    return text if is_name and not Path(owner).exists() and owner != "runs" else None


def needed(names: Iterable[str]) -> list[str]:
    """The files to download: a model's settings, its vocabulary, and its weights in one format."""
    names = sorted(name for name in names if "/" not in name)
    if "tokenization_small100.py" in names:  # Its settings claim to be M2M-100's.
        raise UserError("SMaLL-100 has a tokenizer in code of its own, and t2t runs no such code.")
    weights = next((patterns for patterns in _WEIGHTS if fnmatch.filter(names, patterns[0])), ())
    return [name for name in names if any(fnmatch.fnmatch(name, p) for p in (*_SETTINGS, *weights))]


def download(
    name: str,
    check_config: Callable[[dict, object], object],
    check_settings: Callable[[Path], object] | None = None,
) -> Path:
    """Download a model, and return its folder, whose name is the commit.

    The weights come last, after both checks. Without `check_settings`, only `config.json` comes.
    """
    repository, _, revision = name.partition("@")
    import huggingface_hub as hub  # Slow to import, and not needed once a model is converted.
    from huggingface_hub.utils import disable_progress_bars

    if not sys.stderr.isatty():
        disable_progress_bars()
    try:
        config = Path(hub.hf_hub_download(repository, "config.json", revision=revision or None))
        check_config(read_json(config), name)
        if not check_settings:
            return config.parent
        try:
            # snapshot_download would take any failure here for a model without further files.
            siblings = hub.model_info(repository, revision=revision or None).siblings or []
        except Exception:
            cached = needed(file.name for file in config.parent.iterdir())
            if not any(file.endswith((".safetensors", ".bin")) for file in cached):
                raise
            return config.parent  # transformers has fetched it before.
        notice(f"Fetching {name} from the Hugging Face Hub.")
        files = needed(sibling.rfilename for sibling in siblings)
        settings = [file for file in files if any(fnmatch.fnmatch(file, p) for p in _SETTINGS)]
        for file in settings:
            hub.hf_hub_download(repository, file, revision=config.parent.name)
        check_settings(config.parent)
        for file in sorted(set(files).difference(settings)):
            hub.hf_hub_download(repository, file, revision=config.parent.name)
    except UserError:
        raise
    except Exception as error:  # The client passes on those of its HTTP library.
        raise _explained(error, name) from error
    return config.parent


def _explained(error: BaseException, name: str) -> UserError:
    from huggingface_hub import errors

    causes = [error]
    while cause := causes[-1].__cause__:
        causes.append(cause)
    responses = (getattr(cause, "response", None) for cause in causes)
    status = next((response.status_code for response in responses if response is not None), None)
    if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
        return UserError(
            f"{name} is no local folder, and the Hugging Face Hub has no such model that you may "
            "read.\nCheck the name and any revision. A private or gated model needs HF_TOKEN."
        )
    if status:
        why = "it has had too many requests" if status == 429 else "it is not working"
        return UserError(
            f"The Hugging Face Hub answered HTTP {status} for {name}: {why}.\n"
            "Run this again later, or give the path of a copy."
        )
    if isinstance(error, errors.LocalEntryNotFoundError | errors.OfflineModeIsEnabled):
        cause_text = str(error.__cause__ or "it is switched off").strip().partition("\n")[0]
        return UserError(
            f"{name} is no local folder and is not cached, and the Hugging Face Hub did not give "
            f"it: {cause_text}\nCheck the name and the network, or give the path of a copy."
        )
    return UserError(f"The download of {name} failed: {error!r}.\nRun this again.")
