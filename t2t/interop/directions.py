"""`directions.json`, which tells an exported model's users how to ask for each direction."""

from pathlib import Path

from t2t.data.tokenizers.imported import NumberedTokenizer
from t2t.runtime.console import notice
from t2t.runtime.files import read_json, write_json
from t2t.tasks.task import Task
from t2t.tasks.text_task import TextTask
from t2t.tasks.translation import Translation

DIRECTIONS_FILE = "directions.json"


def write(task: Task, folder: Path, has_config: bool) -> None:
    """List the tokens that must come before each source, if there are any.

    A folder that `has_config` for transformers names an imported model's own prefixes there.
    """
    tokenizer = task.tokenizer
    is_named = has_config and isinstance(tokenizer, NumberedTokenizer)
    if not isinstance(task, TextTask) or (is_named and not task.directions):
        return
    pairs = [(task.source_lang, task.target_lang)]
    if isinstance(task, Translation):
        pairs = task.all_directions or ([("en", task.target_lang)] if task.target_lang else [])
    prefixes = [
        tokenizer.task_prefix(*pair) if task.prompt is None else task.request for pair in pairs
    ]
    listed = [
        {
            "source": source,
            "target": target,
            "prefix": [tokenizer.source.pieces[token] for token in prefix],
            "target_prefix": [
                tokenizer.pieces[token] for token in tokenizer.framing(source, target).opening
            ],
        }
        for (source, target), prefix in zip(pairs, prefixes, strict=True)
    ]
    if not any(prefixes) and not task.directions:
        return
    write_json(folder / DIRECTIONS_FILE, listed)
    notice(
        f"Every source must begin with its direction's prefix, such as "
        f"{' '.join(listed[0]['prefix'])}. {DIRECTIONS_FILE} lists them."
    )


def read(folder: Path) -> tuple[tuple[str, str], ...]:
    file = folder / DIRECTIONS_FILE
    listed = read_json(file) if file.is_file() else []
    return tuple((str(each["source"]), str(each["target"])) for each in listed)
