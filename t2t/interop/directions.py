"""`directions.json`, which tells an exported multilingual model's users how to ask for each."""

from pathlib import Path

from t2t.data.tokenizers.subword import SentencePieceTokenizer
from t2t.system.console import notice
from t2t.system.files import read_json, write_json
from t2t.tasks.task import Task
from t2t.tasks.translation import Translation

DIRECTIONS_FILE = "directions.json"


def write(task: Task, folder: Path) -> None:
    tokenizer = task.tokenizer
    # A model of one direction has language tokens too, if its vocabulary is a multilingual one's.
    has_tokens = isinstance(tokenizer, SentencePieceTokenizer) and tokenizer.language_tokens
    if not isinstance(task, Translation) or not (task.directions or has_tokens):
        return
    listed = [
        {
            "source": source,
            "target": target,
            "prefix": [
                tokenizer.source.pieces[token] for token in tokenizer.task_prefix(source, target)
            ],
            "target_prefix": [
                tokenizer.pieces[token] for token in tokenizer.framing(source, target).opening
            ],
        }
        for source, target in task.all_directions
    ]
    write_json(folder / DIRECTIONS_FILE, listed)
    notice(
        f"Every source must begin with its direction's prefix, such as "
        f"{' '.join(listed[0]['prefix'])}. {DIRECTIONS_FILE} lists them."
    )


def read(folder: Path) -> tuple[tuple[str, str], ...]:
    file = folder / DIRECTIONS_FILE
    listed = read_json(file) if file.is_file() else []
    return tuple((str(each["source"]), str(each["target"])) for each in listed)
