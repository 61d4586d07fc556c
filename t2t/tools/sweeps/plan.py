"""From a sweep's file to its jobs, all checked before the first one starts."""

import functools
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from t2t.config import SPLITS, Config, Corpus, Role, held_out, role_of, validate
from t2t.config import data as tfds_names
from t2t.config.loading import read_yaml, vary
from t2t.config.plugin import PluginLike, PluginSource, hash_of, read_source
from t2t.data import corpora, vectors
from t2t.data.corpora import data_by_pair
from t2t.data.formats import ReadOptions
from t2t.errors import UserError
from t2t.interop import importing
from t2t.runs.model_folder import TOKENIZER_FOLDER
from t2t.runs.run_folder import Run
from t2t.runtime.files import fingerprint, locate, sha256
from t2t.tools.sweeps.file import Published, SweepFile, Variation, expanded


@dataclass(frozen=True, eq=False)
class Job:
    variation: str
    config: Config
    split: str
    run: Path
    """The job's run folder.

    It is found by the hash that ends its name, which covers all that decides the weights.
    """
    scored_in: Path
    plugin: PluginSource | None = None

    def __str__(self) -> str:
        return f"{self.variation}, seed {self.config.train.seed}"


@dataclass(frozen=True)
class Row:
    name: str
    jobs: list[Job]
    published: Published
    against: str | None = None


@dataclass(frozen=True)
class Sweep:
    folder: Path
    split: str
    score: str
    rows: list[Row]

    @property
    def jobs(self) -> list[Job]:
        return [job for row in self.rows for job in row.jobs]


def read(
    sweep: Path | Mapping[str, Any], folder: Path, plugins: Sequence[PluginLike] = ()
) -> Sweep:
    """Read a sweep's file, or a dictionary of its keys. Its runs are, or will be, in `folder`."""
    path = Path("the sweep") if isinstance(sweep, Mapping) else sweep
    file = validate(SweepFile, sweep if isinstance(sweep, Mapping) else read_yaml(sweep), str(path))
    runs = {run.name.rpartition("-")[2]: run for run in sorted(folder.glob("runs/*-*"))}
    variations, rows, problems = expanded(file, path), [], []
    sources = _plugins(file, variations, path, plugins)
    digest = functools.cache(_digest)
    for name, variation in variations.items():
        jobs, plugin = [], sources[name]
        try:
            for config in _configs(file, variation, path, name, variations, plugin is not None):
                key = _training_key(config, digest)
                if plugin:
                    settings = sorted((key, str(value)) for key, value in config.plugin.items())
                    key = fingerprint(key, hash_of(plugin), settings)[:10]
                if selection := _selection(config):
                    # A sweep of commit 058c8d5 named its runs without this.
                    earlier = Run(runs[key]) if key in runs else None
                    if not (
                        earlier and earlier.exists and _selection(earlier.config()) == selection
                    ):
                        key = fingerprint(key, selection)[:10]
                words = re.findall(r"\w+(?:\.\w+)*", name[:40].lower())
                label = "-".join([*words, f"seed{config.train.seed}", key])
                run = runs.setdefault(key, folder / "runs" / label)
                how = fingerprint(config.decode.model_dump(exclude_defaults=True))[:8]
                jobs.append(
                    Job(name, config, file.split, run, run / "eval" / f"{file.split}-{how}", plugin)
                )
        except UserError as error:
            problems.append(str(error))
        rows.append(Row(name, jobs, variation.published, variation.against))
    if problems:
        raise UserError("\n".join(dict.fromkeys(problems)))
    others = [Row(name, [], published) for name, published in file.others.items()]
    return Sweep(folder, file.split, file.score, rows + others)


def check_corpora(jobs: Iterable[Job]) -> None:
    """Read the jobs' local corpora to the end, and check the names of those to be downloaded."""
    all_data = [data for job in jobs for data in data_by_pair(job.config.data).values()]
    named = [
        (corpus, corpora.request_for(data, split))
        for data in all_data
        for split in SPLITS
        for corpus in data.corpora(split).values()
    ]
    for corpus, request in dict.fromkeys(named):
        if held_out(corpus) is None:
            corpora.check(corpora.local_parts(corpus, request))
    for languages in {data.languages for data in all_data}:
        in_use = [corpus for corpus, request in named if request.languages == languages]
        corpora.check_fetchable(in_use, languages)


def _plugins(
    file: SweepFile, variations: dict[str, Variation], path: Path, named: Sequence[PluginLike]
) -> dict[str, PluginSource | None]:
    """Each variation's plug-in. The file only chooses among those that the user has named."""
    allowed = {source.path.resolve(): source for source in map(read_source, named)}
    wanted = {name: variation.plugin or file.plugin for name, variation in variations.items()}
    if len(allowed) == 1 and not any(wanted.values()):
        return dict.fromkeys(variations, *allowed.values())
    files = {name: path.parent / locate(plugin) for name, plugin in wanted.items() if plugin}
    if missing := [each for each in files.values() if each.resolve() not in allowed]:
        raise UserError(
            f"{path} uses the plug-in {missing[0]}, and a file never loads code by itself.\n"
            f"To allow it, give --plugin {missing[0]}, or in Python plugin=."
        )
    if unused := allowed.keys() - {each.resolve() for each in files.values()}:
        raise UserError(f"No variation of {path} uses {min(unused)}. Give one the key plugin.")
    return {name: allowed[files[name].resolve()] if name in files else None for name in variations}


def _configs(
    file: SweepFile,
    variation: Variation,
    path: Path,
    name: str,
    rows: Collection[str],
    has_plugin: bool,
) -> list[Config]:
    where = f"{path}, variation {name!r}"
    changes = [*(file.set or {}).items(), *(variation.set or {}).items()]
    seeds = variation.seeds or file.seeds
    config = vary(variation.config or file.config, changes, path.parent, where)
    has_seed = any(
        key == "train.seed" or (key == "train" and "seed" in value) for key, value in changes
    )
    faults = {
        f"There is no variation {variation.against!r} to compare against.": (
            variation.against not in rows
        ),
        "It sets a plug-in's settings, and has no plugin.": config.plugin and not has_plugin,
        "A seed is given twice.": seeds and len(set(seeds)) < len(seeds),
        "Give either seeds or train.seed.": seeds and has_seed,
        f"It has no data.{file.split} to be scored on.": not getattr(config.data, file.split),
    }
    if present := [fault for fault, is_there in faults.items() if is_there]:
        raise UserError("\n".join([f"In {where}:", *present]))
    return [
        config.model_copy(update={"train": config.train.model_copy(update={"seed": seed})})
        for seed in seeds or [config.train.seed]
    ]


def _selection(config: Config) -> dict[str, Any]:
    """The keys of validation, which with `keep: best` decide which checkpoint becomes the model."""
    train, decode = config.train, config.decode.model_dump(exclude_defaults=True)
    every = train.valid_every or train.checkpoint_every
    return {"valid_every": every, "decode": decode} if train.keep == "best" else {}


def _training_key(config: Config, digest: Callable[[Corpus, ReadOptions], object]) -> str:
    """Hash a job's settings.

    Defaults are left out, so a release with more keys finds the same runs.
    """
    if config.task != "translation":
        raise UserError(f"A sweep compares translations, and cannot take task={config.task}.")
    learning = {"data", "model", "train", "adapt", "distill"}
    sections = config.model_dump(mode="json", exclude_defaults=True, include=learning)
    settings = {f"{name}.{k}": v for name, section in sections.items() for k, v in section.items()}
    for split in filter(config.data.corpora, SPLITS):
        digests = [
            (name, digest(corpus, corpora.request_for(data, split)))
            for data in data_by_pair(config.data).values()
            for name, corpus in data.corpora(split).items()
        ]
        is_one_corpus = [name for name, _ in digests] == [""]
        settings[f"data.{split}"] = digests[0][1] if is_one_corpus else digests
    if (tokenizer := config.data.tokenizer) and importing.name_of(tokenizer) is None:
        path = locate(tokenizer)
        files = sorted(path.glob(f"{TOKENIZER_FOLDER}/*")) or sorted(path.glob("*.model")) or [path]
        if not all(file.is_file() for file in files):
            raise UserError(f"data.tokenizer is {tokenizer}, which holds no vocabulary.")
        settings["data.tokenizer"] = list(map(sha256, files))
    for key, model in (
        ("train.init", config.train.init),
        ("distill.teacher", config.distill.teacher),
    ):
        if model and importing.name_of(model) is None:
            patterns = "model/*.safetensors", "*.safetensors", "*.bin"
            if not (
                files := [file for pattern in patterns for file in locate(model).glob(pattern)]
            ):
                raise UserError(f"{key} is {model}, which holds no finished model.")
            settings[key] = sorted(map(sha256, files))
    if config.train.vectors:
        settings["train.vectors"] = sha256(vectors.find(config.train.vectors))
    # It decides whether a run may begin, and not what it learns.
    settings.pop("data.check_languages", None)
    return fingerprint({k: v for k, v in settings.items() if role_of(k) != Role.INCIDENTAL})[:10]


def _digest(corpus: Corpus, request: ReadOptions) -> object:
    """What identifies a corpus: the content of files, or the name of a data set."""
    if isinstance(corpus, tuple):
        return [_digest(part, request) for part in corpus]
    if held_out(corpus) is not None or corpus in corpora.PUBLISHED:
        return corpus
    if parts := corpora.local_parts(corpus, request):
        return corpora.digest(parts)
    if tfds_names.names_other_languages(str(corpus), request.languages):
        return str(corpus)  # Its short name would make it pass for the sweep's own languages.
    return tfds_names.short_name(corpus) or str(corpus)  # WMT14's two spellings share their runs.
