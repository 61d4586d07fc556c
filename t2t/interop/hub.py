"""Models that the Hugging Face Hub holds, by name."""

import re
import sys
from collections.abc import Callable
from pathlib import Path

from t2t.console import notice
from t2t.errors import UserError
from t2t.files import is_cloud, locate, read_json

_FORCED = "hf:"
_SMALL_FILES = ["*config.json", "*vocab.json", "tokenizer.json", "spiece.model", "*.spm"]
_WEIGHTS = [["model*.safetensors", "model.safetensors.index.json"], ["pytorch_model*.bin*"]]


def name_of(model: object) -> str | None:
    """The hub's name that `model` is, if any. What begins with a local folder is a path."""
    text = str(model)
    if text.startswith(_FORCED):
        return text.removeprefix(_FORCED)
    is_name = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text) and not is_cloud(locate(text))
    owner = text.split("/")[0]
    return text if is_name and not Path(owner).exists() and owner != "runs" else None


def download(
    name: str, check_config: Callable[[dict, object], object], settings_only: bool = False
) -> Path:
    """The folder of its settings, vocabulary and weights. No other file is fetched."""
    import huggingface_hub as hub  # Slow to import, and not needed once a model is converted.
    from huggingface_hub.utils import disable_progress_bars

    if not sys.stderr.isatty():
        disable_progress_bars()
    try:
        config = Path(hub.hf_hub_download(name, "config.json"))
        check_config(read_json(config), name)
        if settings_only:
            return config.parent
        notice(f"Fetching {name} from the Hugging Face Hub.")
        for weights in _WEIGHTS:
            files = [*_SMALL_FILES, *weights]
            folder = Path(hub.snapshot_download(name, allow_patterns=files, ignore_patterns="*/*"))
            if any(folder.glob(weights[0])):
                break
    except hub.errors.LocalEntryNotFoundError as error:
        cause = str(error.__cause__ or "it is switched off").strip().splitlines() or [""]
        raise UserError(
            f"{name} is no local folder and is not cached, and the Hugging Face Hub did not give "
            f"it: {cause[0]}\nCheck the name and the network, or give the path of a copy."
        ) from error
    except (hub.errors.HfHubHTTPError, hub.errors.HFValidationError) as error:
        raise UserError(
            f"{name} is no local folder, and the Hugging Face Hub has no such model that you may "
            "read.\nCheck the name. A private or gated model needs HF_TOKEN."
        ) from error
    except UserError:
        raise
    except Exception as error:  # The client passes on those of its HTTP library.
        raise UserError(f"The download of {name} failed: {error!r}.\nRun this again.") from error
    return folder
