"""`data.tokenizer`: a vocabulary that exists already, so that runs can be compared or ensembled."""

from t2t.backends import multihost
from t2t.config import SMALLEST_VOCABULARY, Config, DataConfig
from t2t.data.splits import Splits
from t2t.data.store import extend_for_task, vocabulary
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.data.tokenizers.subword import SentencePieceTokenizer
from t2t.errors import UserError
from t2t.inference.loading import describe
from t2t.interop import importing
from t2t.runs.run_folder import Run
from t2t.runtime.files import locate
from t2t.training.variants.fine_tuning import absolute_path


def given_or_learned(data: DataConfig, text: Splits) -> Tokenizer:
    if not data.tokenizer:
        return vocabulary(data, text)
    return extend_for_task(read_tokenizer(data.tokenizer), data, text)


def read_tokenizer(name: str) -> Tokenizer:
    """The tokenizer of a SentencePiece file, a run, a model folder or a Hugging Face name."""
    path = locate(name)
    if (run := Run(path)).exists:
        return run.tokenizer().without_head
    if path.is_dir() or importing.name_of(name):
        return describe(name).task.tokenizer.without_head
    if not path.is_file():
        raise UserError(f"data.tokenizer is {name}, which does not exist.")
    try:
        return SentencePieceTokenizer.adopted(path.read_bytes() or b"empty")
    except (RuntimeError, ValueError) as error:
        raise UserError(
            f"data.tokenizer is {name}, which is not a SentencePiece model.\n"
            "Give its .model file and not its .vocab, or the folder of a run or a model."
        ) from error


def with_its_size(config: Config, earlier: Run | None) -> Config:
    """The config with the absolute path and the size of `data.tokenizer`.

    An `earlier` run, which is resumed or forked, has stored the size, so the file may be gone.
    """
    if not (name := config.data.tokenizer):
        return config

    def size() -> int:
        if earlier and earlier.exists:
            return earlier.config().data.vocab_size
        return max(SMALLEST_VOCABULARY, read_tokenizer(name).source.size)

    update = {"tokenizer": str(absolute_path(name)), "vocab_size": multihost.broadcast(size)}
    return config.model_copy(update={"data": config.data.model_copy(update=update)})
