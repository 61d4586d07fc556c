"""`train.vectors`: embeddings that start from GloVe's."""

import numpy as np

from t2t.config import Config
from t2t.config.spec import ModelSpec
from t2t.data import vectors
from t2t.data.prepare import Prepared
from t2t.model.weights import parameter_shapes
from t2t.parameters import TABLES, Parameters
from t2t.runtime.console import notice

_CHUNK = 10_000_000


def starting_tables(name: str, config: Config, model_spec: ModelSpec, data: Prepared) -> Parameters:
    """Embedding tables that hold the file's vectors.

    Other words get random ones of the same spread.
    """
    path, width = vectors.find(name), config.model.d_model
    by_token = vectors.of_tokens(path, data.tokenizer.without_head, width)
    known, rows = list(by_token), np.stack(list(by_token.values()))
    notice(f"Coverage of {path}:\n" + "\n".join(_coverage(config, data, known)))
    random, tables = np.random.default_rng(config.train.seed), {}
    for table in sorted(TABLES & parameter_shapes(model_spec).keys()):
        values = random.normal(0, rows.std(), (model_spec.vocab_size, width)).astype(np.float32)
        values[known] = rows
        tables[table] = values * np.float32(width**-0.5 if config.model.scale_embeddings else 1)
    return tables


def _coverage(config: Config, data: Prepared, known: list[int]) -> list[str]:
    tokenizer, lines = data.tokenizer.without_head, []
    sides = zip(config.data.languages, (data.source, data.target), strict=True)
    for language, side in list(sides)[: len(config.data.text_sides)]:
        counts = np.zeros(tokenizer.size, np.int64)
        for start in range(0, len(side.values), _CHUNK):
            counts += np.bincount(side.values[start : start + _CHUNK], minlength=tokenizer.size)
        counts[tokenizer.end_id] = 0
        words, covered = np.count_nonzero(counts), np.count_nonzero(counts[known])
        running = counts[known].sum() / counts.sum()
        lines.append(
            f"  {language}: {covered:,} of the vocabulary's {words:,} words "
            f"({covered / words:.1%}), and {running:.1%} of the running text."
        )
    return lines
