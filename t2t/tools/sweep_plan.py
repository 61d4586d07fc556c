"""Turns a sweep's YAML file into training jobs, and checks them all before the first one starts."""

import functools
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat

from t2t.config import (
    SPLITS,
    BaseConfig,
    Config,
    Corpus,
    Name,
    Role,
    Seed,
    held_out,
    role_of,
    validate,
)
from t2t.config.data import names_other_languages, short_name
from t2t.config.loading import read_yaml, vary
from t2t.config.plugin import PluginLike, PluginSource, hash_of, read_source
from t2t.data import corpora, vectors
from t2t.data.formats import ReadOptions
from t2t.errors import UserError
from t2t.interop.importing import hub_name
from t2t.runs import migrate
from t2t.runs.model_folder import TOKENIZER_FOLDER
from t2t.runs.run_folder import Run
from t2t.runtime.files import fingerprint, locate, sha256

_MOST_GRID_POINTS = 10_000
_Seeds = Annotated[tuple[Seed, ...], Field(min_length=1)]
_Identify = Callable[[Corpus, ReadOptions], object]
_Grid = dict[str, Annotated[list[Any], Field(min_length=1)]]


class Published(BaseConfig):
    """A paper's figures for one row of a sweep's table, shown beside the measured figures."""

    bleu: PositiveFloat | None = None
    perplexity: PositiveFloat | None = None
    parameters: PositiveFloat | None = None
    flops: PositiveFloat | None = None


class Variation(BaseConfig):
    """One entry under `variations` in a sweep's file."""

    config: Name | None = None
    set: dict[str, Any] | None = None
    grid: _Grid = {}
    plugin: Name | None = None
    seeds: _Seeds | None = None
    against: Name | None = None
    published: Published = Published()


class _SweepFile(BaseConfig):
    """The keys of a sweep's YAML file."""

    keys_text = (
        "A sweep has config, set, grid, plugin, seeds, split, score, variations and others. A "
        "variation has config, set, grid, plugin, seeds, against and published (bleu, perplexity, "
        "parameters, flops). A config's keys go under set."
    )
    config: Name
    set: dict[str, Any] | None = None
    grid: _Grid = {}
    plugin: Name | None = None
    seeds: _Seeds | None = None
    split: Literal["valid", "test"] = "valid"
    score: Literal["bleu", "bleu_paper"] = "bleu"
    variations: dict[Name, Variation | None] = {}
    others: dict[Name, Published] = {}


@dataclass(frozen=True, eq=False)
class Job:
    """One training run of a sweep: a variation of the config with one seed, scored on `split`."""

    variation: str
    config: Config
    split: str
    run: Path
    """The run folder. Its name ends with a hash of everything that decides the weights, so jobs
    that differ only in decoding share a run, and a renamed variation finds its run again."""
    scored_in: Path
    """The folder, within the run, for the job's translations and its result file."""
    plugin: PluginSource | None = None

    @property
    def result_file(self) -> Path:
        return self.scored_in / "result.json"

    @property
    def state(self) -> Literal["waiting", "begun", "done"]:
        return "done" if self.result_file.is_file() else "begun" if self.run.exists() else "waiting"

    def __str__(self) -> str:
        return f"{self.variation}, seed {self.config.train.seed}"


@dataclass(frozen=True)
class Row:
    """A row of a sweep's table, with a job per seed. A row of only published figures has none."""

    name: str
    jobs: list[Job]
    published: Published
    against: str | None = None
    """The name of the row that this row is compared with."""


@dataclass(frozen=True)
class Sweep:
    """A validated sweep. `score` names the field of `Scores` by which its rows are compared."""

    folder: Path
    split: str
    score: str
    rows: list[Row]

    @property
    def jobs(self) -> list[Job]:
        return [job for row in self.rows for job in row.jobs]


def read_sweep(
    sweep: Path | Mapping[str, Any], folder: Path, plugins: Sequence[PluginLike] = ()
) -> Sweep:
    """Read a sweep's file, or a dictionary of its keys. The runs go under `folder`."""
    path = Path("the sweep") if isinstance(sweep, Mapping) else sweep
    keys = sweep if isinstance(sweep, Mapping) else read_yaml(sweep)
    file = validate(_SweepFile, keys, str(path))
    runs = {run.name.rpartition("-")[2]: run for run in sorted(folder.glob("runs/*-*"))}
    variations, rows, problems = _expand_grids(file, path), [], []
    sources = _assign_plugins(file, variations, path, plugins)
    digest = functools.cache(_corpus_identity)
    for name, variation in variations.items():
        jobs, plugin = [], sources[name]
        try:
            configs = _configs_by_seed(file, variation, path, name, variations, plugin is not None)
            for config in configs:
                key = _run_key(config, plugin, runs, digest)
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
    """Check that the jobs' local corpora are readable, and that the others name known data sets."""
    all_data = [data for job in jobs for data in corpora.data_by_pair(job.config.data).values()]
    named = [
        (corpus, corpora.read_options(data, split))
        for data in all_data
        for split in SPLITS
        for corpus in data.corpora(split).values()
    ]
    for corpus, request in dict.fromkeys(named):
        if held_out(corpus) is None:
            corpora.check_readable(corpora.local_parts(corpus, request))
    for languages in {data.languages for data in all_data}:
        in_use = [corpus for corpus, request in named if request.languages == languages]
        corpora.check_fetchable(in_use, languages)


def _assign_plugins(
    file: _SweepFile, variations: dict[str, Variation], path: Path, named: Sequence[PluginLike]
) -> dict[str, PluginSource | None]:
    """Map each variation to its plug-in. For safety, only plug-ins in `named` may be used."""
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
        raise UserError(f"No variation of {path} uses {min(unused)}. Name it under the key plugin.")
    return {name: allowed[files[name].resolve()] if name in files else None for name in variations}


def _configs_by_seed(
    file: _SweepFile,
    variation: Variation,
    path: Path,
    name: str,
    rows: Collection[str],
    has_plugin: bool,
) -> list[Config]:
    """Return a variation's config for each seed, or raise one error that lists all its faults."""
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
        "The variation sets a plug-in's settings, but has no plugin.": config.plugin
        and not has_plugin,
        "A seed is given twice.": seeds and len(set(seeds)) < len(seeds),
        "Give either seeds or train.seed.": seeds and has_seed,
        f"The config has no data.{file.split} to be scored on.": not getattr(
            config.data, file.split
        ),
    }
    if present := [fault for fault, is_there in faults.items() if is_there]:
        raise UserError("\n".join([f"In {where}:", *present]))
    return [
        config.model_copy(update={"train": config.train.model_copy(update={"seed": seed})})
        for seed in seeds or [config.train.seed]
    ]


def _run_key(
    config: Config, plugin: PluginSource | None, runs: Mapping[str, Path], digest: _Identify
) -> str:
    """Return the hash of a job's settings and plug-in, which is the suffix of its folder's name.

    `runs` maps hashes to known run folders, so that a run under an older hash is found again.
    """
    key = _training_key(config, digest)
    if plugin:
        settings = sorted((name, str(value)) for name, value in config.plugin.items())
        key = fingerprint(key, hash_of(plugin), settings)[:10]
    if not (validation := _validation_settings(config)):
        return key

    def validates_alike(folder: Path) -> bool:
        return Run(folder).exists and _validation_settings(Run(folder).config()) == validation

    return migrate.sweep_run_key(runs, fingerprint(key, validation)[:10], key, validates_alike)


def _validation_settings(config: Config) -> dict[str, Any]:
    """Return the settings that affect which checkpoint is best, or {} unless `train.keep=best`."""
    train, decode = config.train, config.decode.model_dump(exclude_defaults=True)
    every = train.valid_every or train.checkpoint_every
    return {"valid_every": every, "decode": decode} if train.keep == "best" else {}


def _training_key(config: Config, digest: _Identify) -> str:
    """Hash the settings and the files that decide what a job learns.

    Defaults are left out, so that a release with more config keys finds the same runs.
    """
    if config.task != "translation":
        raise UserError(f"A sweep compares translations, and cannot take task={config.task}.")
    learning = {"data", "model", "train", "adapt", "distill"}
    sections = config.model_dump(mode="json", exclude_defaults=True, include=learning)
    settings = {f"{name}.{k}": v for name, section in sections.items() for k, v in section.items()}
    for split in filter(config.data.corpora, SPLITS):
        digests = [
            (name, digest(corpus, corpora.read_options(data, split)))
            for data in corpora.data_by_pair(config.data).values()
            for name, corpus in data.corpora(split).items()
        ]
        is_one_corpus = [name for name, _ in digests] == [""]
        settings[f"data.{split}"] = digests[0][1] if is_one_corpus else digests
    if (tokenizer := config.data.tokenizer) and hub_name(tokenizer) is None:
        path = locate(tokenizer)
        files = sorted(path.glob(f"{TOKENIZER_FOLDER}/*")) or sorted(path.glob("*.model")) or [path]
        if not all(file.is_file() for file in files):
            raise UserError(f"data.tokenizer is {tokenizer}, which holds no vocabulary.")
        settings["data.tokenizer"] = list(map(sha256, files))
    models = {"train.init": config.train.init, "distill.teacher": config.distill.teacher}
    for key, model in models.items():
        if model and hub_name(model) is None:
            patterns = "model/*.safetensors", "*.safetensors", "*.bin"
            files = [file for pattern in patterns for file in locate(model).glob(pattern)]
            if not files:
                raise UserError(f"{key} is {model}, which holds no finished model.")
            settings[key] = sorted(map(sha256, files))
    if config.train.vectors:
        settings["train.vectors"] = sha256(vectors.find(config.train.vectors))
    # The language check decides whether a run may begin, and not what the run learns.
    settings.pop("data.check_languages", None)
    return fingerprint({k: v for k, v in settings.items() if role_of(k) != Role.INCIDENTAL})[:10]


def _corpus_identity(corpus: Corpus, request: ReadOptions) -> object:
    """Return a value that identifies a corpus: a hash of its files, or a data set's name."""
    if isinstance(corpus, tuple):
        return [_corpus_identity(part, request) for part in corpus]
    if held_out(corpus) is not None or corpus in corpora.PUBLISHED:
        return corpus
    if parts := corpora.local_parts(corpus, request):
        return corpora.digest(parts)
    if names_other_languages(str(corpus), request.languages):
        # Keep the full name. The data set's short name would hide that the full name specifies
        # other languages than the config's.
        return str(corpus)
    # Prefer the short name, so that a data set's short and full names find the same runs.
    return short_name(corpus) or str(corpus)


def _expand_grids(file: _SweepFile, where: object) -> dict[str, Variation]:
    """Expand each variation over the sweep's grid and its own grid. Returns {row name: variation}.

    Each table row's baseline is the row of its baseline variation that has the same values for the
    keys of the sweep's grid.
    """
    if not file.variations and not file.grid:
        raise UserError(f"{where} has nothing to vary. Give it variations, or a grid.")
    named = {name: each or Variation() for name, each in (file.variations or {"": None}).items()}
    rows: dict[str, Variation] = {}
    for name, variation in named.items():
        keys = Counter([*(variation.set or {}), *variation.grid, *file.grid])
        if twice := [key for key, count in keys.items() if count > 1]:
            raise UserError(
                f"In {where}, variation {name!r}:\n"
                f"{twice[0]} is both set and in a grid, or in two grids."
            )
        against = variation.against or next(iter(named))
        for point in _grid_points(file.grid | variation.grid, where):
            row = _row_name(name, point)
            if row in rows:
                raise UserError(f"In {where}, {row!r} occurs twice.")
            baseline = against  # `against` may name a variation, or one row of a grid.
            if other := named.get(against):
                first = {key: values[0] for key, values in (file.grid | other.grid).items()}
                same = {key: point[key] for key in file.grid if against != name}
                baseline = _row_name(against, first | same)
            changes = {"set": (variation.set or {}) | point, "against": baseline, "grid": {}}
            rows[row] = variation.model_copy(update=changes)
    return rows


def _grid_points(grid: _Grid, where: object) -> list[dict[str, Any]]:
    if math.prod(map(len, grid.values())) > _MOST_GRID_POINTS:
        raise UserError(f"A grid of {where} has over {_MOST_GRID_POINTS:,} points.")
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def _row_name(variation: str, point: dict[str, Any]) -> str:
    """Name a table row, as in "wide, lr_scale=2". Unambiguous keys omit their section prefix."""
    endings = Counter(key.rpartition(".")[2] for key in point)
    settings = []
    for key, value in point.items():
        ending = key.rpartition(".")[2]
        text = value if isinstance(value, str) else json.dumps(value, default=str).replace('"', "")
        settings.append(f"{ending if endings[ending] == 1 else key}={text}")
    return ", ".join(filter(None, [variation, *settings]))
