"""What the GPU's and the TPU's experiments share: programs that are compiled and never run."""

import sys
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh

from experiments.wmt_size.enlarge import PAIRS, SAMPLES
from t2t.backends import attention_kernels, xla_options
from t2t.config import Config
from t2t.data.batches import DataLoader, Layout, buckets_for_sample
from t2t.data.sides import Ragged
from t2t.data.splits import gather_for_training
from t2t.data.store import prepare
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.runtime.cache import data_root
from t2t.runtime.console import muted
from t2t.sizing.costs import micro_batch_tokens
from t2t.tasks.registry import spec_of
from t2t.training import timing
from t2t.training.input_pipeline import make_data_loader
from t2t.training.trainer import StepKernels, TrainSetup


class Training(NamedTuple):
    setup: TrainSetup
    batches: DataLoader
    kernels: StepKernels

    @property
    def layouts(self) -> list[Layout]:
        """Those of all updates, the most common first."""
        plan = self.batches.plan
        order = np.argsort(-plan.counts, kind="stable")
        return [self.batches.layout(plan.shapes[number]) for number in order]


def wmt_like(config: Config) -> tuple[Tokenizer, Ragged, Ragged]:
    """The real samples of WMT14's English and German, repeated until they are as many pairs."""
    if not data_root():
        sys.exit("Point T2T_DATA at the samples of WMT that docs/development.md lists.")
    settings = {"source_lang": "en", "target_lang": "de", "train": SAMPLES}
    settings |= {key: getattr(config.data, key) for key in ("vocab_size", "max_length")}
    data = Config(data=settings).data
    with muted(True):
        store = prepare(data, gather_for_training(data))
    repeated = np.resize(np.arange(len(store.source)), PAIRS)
    return store.tokenizer, store.source.take(repeated), store.target.take(repeated)


def training(config: Config, mesh: Mesh, memory: int) -> Training:
    """The step and the batches that `t2t train` would choose for devices of `memory` bytes.

    The attention kernel is taken wherever it applies, as nothing can be timed.
    """
    setup = TrainSetup(config, spec_of(config), mesh)
    dtype, train, longest = setup.model_spec.dtype, config.train, config.data.max_length
    size = np.dtype(dtype).itemsize
    tokens = micro_batch_tokens(spec_of(config), config, mesh.size, size, memory)
    if config.data.is_parallel:
        (_, source, target), buckets = wmt_like(config), []
        if train.batching == "buckets":
            lengths = source.lengths(), target.lengths()
            buckets = buckets_for_sample(*lengths, 1, train.batch_tokens, longest)
        batches = make_data_loader(source, target, train, mesh, tokens, buckets=buckets)
    else:
        batches = timing.synthetic(config, mesh, tokens, train.batch_tokens, longest, longest)
    widths = frozenset(
        width
        for shape in batches.plan.shapes
        for width in batches.layout(shape)[2:]
        if train.fused_attention
        and attention_kernels.is_supported(config.model, dtype, setup.backend, width)
    )
    return Training(setup, batches, StepKernels(widths, xla_options(mesh)))
