"""`t2t doctor`: describes this machine, and checks that a config can train, without downloads."""

import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
from jax.sharding import Mesh

from t2t.backends import Backend, attention_kernels, devices, multihost
from t2t.backends.checking import fast_paths_allowed
from t2t.config import SPLITS, Config, Corpus, DataConfig, held_out
from t2t.data import corpora
from t2t.data.corpora import data_by_pair
from t2t.data.datasets import downloads, tfds
from t2t.decoding import fast_paths
from t2t.errors import UserError
from t2t.model import attention
from t2t.runs.run_folder import RUNS, Run, versions
from t2t.runtime import machine
from t2t.runtime.cache import cache_root
from t2t.runtime.console import duration
from t2t.runtime.files import free_bytes, is_cloud
from t2t.sizing.parameters import count_parameters
from t2t.tasks.datasets import PUBLISHED
from t2t.tasks.registry import spec_of
from t2t.training import compiling, timing
from t2t.training.objectives import uses_chunked_loss
from t2t.training.plan import (
    check_disk_space,
    check_folder,
    check_folder_is_writable,
    inherit_settings,
)
from t2t.training.trainer import TrainSetup

_SENTENCE_TOKENS = 27  # The average number of tokens in a WMT sentence.
_Probe = Callable[[str], int | str]


def diagnose(config: Config | None, run: Run | None) -> Iterator[tuple[str, str]]:
    """Yield (topic, text) for each check of the machine. Raises errors that would stop training."""
    mesh = devices.init_mesh(config.train.devices if config else None)
    dtype = Backend.of(mesh).compute_dtype(config.train.precision if config else "auto")
    memory = f"{devices.memory(mesh) / 1e9:,.1f} GB each"
    yield "devices", f"{devices.describe(mesh)}, {memory}, computing in {np.dtype(dtype).name}"
    yield "versions", ", ".join(f"{name} {number}" for name, number in versions().items())
    yield "memory", f"{machine.free_memory() / 1e9:,.1f} GB free"
    for name, folder in ("cache", cache_root()), ("runs", run.folder if run else RUNS):
        yield "disk", f"{name} in {folder}: {_describe_free_space(folder)}"
    yield "data", f"T2T_DATA is {os.environ.get('T2T_DATA') or 'not set'}"
    devices.require_accelerator()
    yield "fast paths", _describe_fast_paths(mesh)
    if config and run:
        config = inherit_settings(config, run)
        micro_batch_tokens = compiling.micro_batch_tokens(config, mesh)
        faults: list[UserError] = []
        yield from _check_data(config, faults)
        if multihost.is_leader():
            check_folder_is_writable(run)
            check_folder(config, run)
            check_disk_space(config, run)
        yield from _try_train_step(config, mesh, micro_batch_tokens)
        if faults:
            raise faults[0]


def _describe_fast_paths(mesh: Mesh) -> str:
    if not fast_paths_allowed():
        return "none, as T2T_FAST_PATHS is off"
    in_training = {
        "fused attention, where it is supported": attention_kernels.kernels_match_equation_1(
            attention
        ),
        "the chunked loss": uses_chunked_loss(),
    }
    in_decoding = dict.fromkeys(fast_paths.checked_kernels(mesh).fast_paths(), True)
    return "\n".join(
        f"{activity}: {'; '.join(name for name in paths if paths[name]) or 'none'}"
        for activity, paths in [("training", in_training), ("decoding", in_decoding)]
    )


def _describe_free_space(folder: Path) -> str:
    return "Cloud Storage" if is_cloud(folder) else f"{free_bytes(folder) / 1e9:,.1f} GB free"


def _check_data(config: Config, faults: list[UserError]) -> Iterator[tuple[str, str]]:
    """Yield a line on where each corpus will come from. Append download errors to `faults`."""
    probe = functools.cache(downloads.probe)
    for data in data_by_pair(config.data).values():
        direction = f" in {' and '.join(data.languages)}" if config.data.directions else ""
        for split in SPLITS:
            for name, corpus in data.corpora(split).items():
                key = ".".join(filter(None, ["data", split, name]))
                states = _describe_corpus(corpus, data, split, probe, faults)
                yield "data", f"{key}{direction} {'; '.join(dict.fromkeys(states))}"


def _describe_corpus(
    corpus: Corpus, data: DataConfig, split: str, probe: _Probe, faults: list[UserError]
) -> Iterator[str]:
    if held_out(corpus) is not None:
        yield "is held out of data.train"
        return
    for name in corpora.names_in(corpus):
        path = corpora.path_of(name)
        if corpora.names_in_tfds(name):
            try:
                yield _describe_tfds_corpus(path, data.languages, probe)
            except UserError as error:
                faults.append(error)
                yield "cannot be fetched, for the reason given at the end"
        elif not corpora.must_fetch(name, corpora.read_options(data, split)):
            yield "is there"
        elif path in PUBLISHED:
            # These URLs need not name a file, so any HTTP status below 500 counts as an answer.
            answers = (_describe_server(url, probe, range(500)) for url in PUBLISHED[path].servers)
            yield f"will be downloaded, unless it is in the cache: {', '.join(answers)}"
        else:
            yield "will be generated, unless it is in the cache"


def _describe_tfds_corpus(corpus: str, languages: tuple[str, str], probe: _Probe) -> str:
    if not (missing := tfds.check([corpus], languages)):
        return "is there" if tfds.is_built(corpus, languages) else "will be built from local files"
    hub = tfds.hub_url(corpus, languages)
    answers = ", ".join(dict.fromkeys(_describe_server(archive.url, probe) for archive in missing))
    answers += f". As a fall-back, {_describe_server(hub, probe)}" if hub else ""
    if any(probe(archive.url) != 200 for archive in missing) and not (hub and probe(hub) == 200):
        raise UserError(
            f"{corpus} cannot be downloaded: {answers}.\nCheck the network and any proxy. Or run "
            "`t2t prepare CONFIG --output DIR` on another machine, and set T2T_DATA=DIR here."
        )
    return (
        f"needs a download of {sum(archive.size for archive in missing) / 1e6:,.0f} MB: {answers}"
    )


def _describe_server(url: str, probe: _Probe, good: range = range(200, 201)) -> str:
    host, answer = urlsplit(url).hostname, probe(url)
    if isinstance(answer, str):
        return f"{host} does not answer ({answer})"
    return f"{host} answers" if answer in good else f"{host} answers with the error {answer}"


def _try_train_step(
    config: Config, mesh: Mesh, micro_batch_tokens: int
) -> Iterator[tuple[str, str]]:
    """Yield the train step's memory on the longest sentences, and its speed on average ones."""
    train, longest = config.train, config.data.max_length
    setup = TrainSetup(config, spec_of(config), mesh)
    widest = timing.synthetic(
        config, mesh, micro_batch_tokens, train.batch_tokens, longest, longest
    )
    trainer = timing.compile_trainer(setup, widest, range(1))
    widest = trainer.batches
    layout = widest.layout(widest.plan.shapes[0])
    yield (
        "step",
        f"fits: {count_parameters(setup.model_spec):,} parameters take "
        f"{trainer.bytes_needed / 1e9:,.2f} GB a device, in {layout.micro_batches} "
        f"micro-batches of {layout.rows // mesh.size * layout.width:,} tokens",
    )

    timed = timing.usual_speed(setup, widest.micro_batch_tokens, _SENTENCE_TOKENS, seconds=0)
    speed = timed.tokens_per_second
    total = duration(train.steps * train.batch_tokens / speed)
    yield (
        "time",
        f"about {total} (hours:minutes:seconds) for {train.steps:,} steps, without validation: "
        f"estimated from {speed:,.0f} tokens/s on synthetic sentences",
    )
