"""Initial weights that are better than random ones, and cost seconds to compute.

`train.corpus_embeddings` starts the embeddings from the corpus's co-occurrence counts, so that a
word begins near its translations and near words of the same kind. `train.copying_attention` starts
cross-attention as a copy of what it attends to. Together they make the untrained decoder favor the
translations of the source's words.
"""

import numpy as np
from jaxtyping import Float
from scipy import sparse

from t2t.config import Config, ModelConfig
from t2t.data.sides import Ragged
from t2t.data.store import Prepared
from t2t.parameters import TABLES, Parameters

# The statistics come from a sample with at most this many pairs of tokens that share a sentence
# pair. That bounds time and memory for any corpus. It is about 25,000 pairs of news text.
_MOST_COOCCURRENCES = 150_000_000
_MOST_SINGULAR_VECTORS = 128  # For each of the two kinds of statistics.
_OVERSAMPLING, _POWER_ITERATIONS = 16, 2
_STATISTICS_WEIGHT, _NOISE_WEIGHT = 0.9, 0.1
_VALUE_GAIN, _OUTPUT_GAIN = 0.7, 1.5
_Table = Float[np.ndarray, "tokens width"]


def improved_weights(config: Config, weights: Parameters, corpus: Prepared) -> Parameters:
    """Return replacements for some of the random `weights`, as the config asks for them.

    Weights that come from `train.init` or `train.vectors` are not random, and are never replaced.
    """
    train = config.train
    improved: Parameters = {}
    if train.corpus_embeddings and not (train.init or train.vectors):
        improved |= _embeddings(weights, corpus, train.seed)
    if train.copying_attention and not train.init:
        improved |= _copying_attention(weights, config.model)
    return {name: tensor.astype(np.float32) for name, tensor in improved.items()}


def _embeddings(weights: Parameters, corpus: Prepared, seed: int) -> Parameters:
    """Return every embedding table, and the output bias as each token's log-frequency."""
    source, target = _sample(corpus.source, corpus.target)
    size, d_model = weights["embeddings.target"].shape
    # The tokens of a source with a vocabulary of its own are numbered after the target's.
    first_source_id = size if corpus.tokenizer.input_layer.table_rows else 0
    source = Ragged(source.values + first_source_id, source.offsets)
    tokens = first_source_id + len(weights["embeddings.source"]) if first_source_id else size
    vectors = word_vectors(source, target, tokens, d_model, seed)

    tables = {}
    for name in TABLES & weights.keys():
        rows = vectors[first_source_id:] if name == "embeddings.source" else vectors[:size]
        tables[name] = _STATISTICS_WEIGHT * rows + _NOISE_WEIGHT * weights[name]
    if "embeddings.bias" in weights:
        log_counts = np.log1p(np.bincount(target.values, minlength=size))
        tables["embeddings.bias"] = log_counts - log_counts.mean()
    return tables


def _sample(source: Ragged, target: Ragged) -> tuple[Ragged, Ragged]:
    """Return evenly spaced pairs, as many as `_MOST_COOCCURRENCES` allows."""

    def spaced(count: float) -> list[Ragged]:
        indices = np.linspace(0, len(source) - 1, int(np.clip(count, 1, len(source))), dtype=int)
        return [side.take(indices) for side in (source, target)]

    lengths = sum(side.lengths() for side in spaced(10_000))
    sides = spaced(_MOST_COOCCURRENCES / np.square(lengths, dtype=float).mean())
    source, target = (Ragged(side.values.astype(np.int32), side.offsets) for side in sides)
    return source, target


def word_vectors(source: Ragged, target: Ragged, tokens: int, width: int, seed: int) -> _Table:
    """Return a vector for each token id, of about unit length, or zero if the token never occurs.

    The vectors factorize positive pointwise mutual information (Levy and Goldberg 2014). One half
    is for tokens in the same sentence pair, which brings translations together. The other half is
    for each token's left and right neighbors, which brings words of the same kind together.
    """
    random = np.random.RandomState(seed)
    in_pair = ((_bags(source, tokens) + _bags(target, tokens)) > 0).astype(np.float32)
    text = np.concatenate([source.values, target.values])
    ones = np.ones(len(text) - 1, np.float32)
    following = sparse.csr_array((ones, (text[:-1], text[1:])), (tokens, tokens))
    neighbors = sparse.hstack([_positive_pmi(following), _positive_pmi(following.T)], format="csr")

    rank = min(max(1, width // 2), _MOST_SINGULAR_VECTORS)
    statistics = _positive_pmi(in_pair.T @ in_pair), neighbors
    vectors = np.hstack([_factorize(matrix, rank, random) for matrix in statistics]) * 0.5**0.5
    # A random rotation spreads the information evenly over the coordinates, which suits Adam.
    return vectors @ _orthogonal(random.randn(vectors.shape[1], width)).astype(np.float32)


def _bags(side: Ragged, tokens: int) -> sparse.csr_array:
    """Return a matrix of [sentences, tokens] that counts each token in each sentence."""
    ones = np.ones(len(side.values), np.float32)
    sentences = np.repeat(np.arange(len(side), dtype=np.int32), side.lengths())
    return sparse.csr_array((ones, (sentences, side.values)), (len(side), tokens))


def _positive_pmi(counts: sparse.sparray) -> sparse.csr_array:
    """Return max(0, log p(row, column) / (p(row) p(column))) for a matrix of counts."""
    pmi = sparse.csr_array(counts, copy=True)
    rows, columns = pmi.sum(axis=1), pmi.sum(axis=0)
    pmi.data *= rows.sum() / (np.repeat(rows, np.diff(pmi.indptr)) * columns[pmi.indices])
    pmi.data = np.log(np.maximum(pmi.data, 1))
    pmi.eliminate_zeros()
    return pmi


def _factorize(matrix: sparse.csr_array, rank: int, random: np.random.RandomState) -> _Table:
    """Return the rows of U sqrt(S) at unit length, from a randomized SVD (Halko et al. 2011).

    The first singular vector is left out, because it mostly measures frequency. SciPy's `svds`
    would take several times as long, for a precision that makes no difference here.
    """
    basis = random.randn(matrix.shape[1], rank + _OVERSAMPLING).astype(np.float32)
    for _ in range(_POWER_ITERATIONS):
        basis = np.linalg.qr(matrix.T @ (matrix @ basis)).Q
    projected = matrix @ basis
    _, values, directions = np.linalg.svd(projected, full_matrices=False)
    kept = slice(1, rank + 1)
    vectors = projected @ directions[kept].T / np.sqrt(values[kept] + 1e-6)
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9)


def _copying_attention(weights: Parameters, model: ModelConfig) -> Parameters:
    """Return value and output matrices for cross-attention whose product is about the identity.

    This is one half of mimetic initialization (Trockman and Kolter 2023).
    """
    matrices, group = {}, model.heads // model.num_kv_heads
    for name in (name for name in weights if name.endswith("cross_attention.value.weight")):
        value = _orthogonal(weights[name])
        by_head = value.T.reshape(model.num_kv_heads, -1, model.d_model)
        output = np.repeat(by_head, group, axis=0).reshape(-1, model.d_model) / group
        matrices[name] = _VALUE_GAIN * value
        matrices[name.replace(".value.", ".output.")] = _OUTPUT_GAIN * output
    return matrices


def _orthogonal(matrix: np.ndarray) -> np.ndarray:
    """Return the nearest matrix whose rows or columns, whichever are fewer, are orthonormal."""
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right
