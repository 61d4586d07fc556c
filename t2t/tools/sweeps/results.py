"""The result file that a finished job writes beside its translations."""

import json
from dataclasses import asdict, dataclass
from typing import Self

from t2t.data.corpora import two_files
from t2t.metrics import Scores
from t2t.runs.run_folder import Run
from t2t.runtime.files import read_json, write_json
from t2t.tools.sweeps.plan import Job

_FILE = "result.json"


@dataclass(frozen=True)
class Result:
    bleu: float
    bleu_paper: float
    chrf: float
    signature: str
    perplexity: float | None
    """The validation perplexity at the last step."""
    parameters: int
    seconds: float
    """The time spent in training steps, without compiling or validating."""
    flops: float
    devices: str
    length_ratio: float | None = None
    """Results of earlier releases lack it."""

    @classmethod
    def read(cls, job: Job) -> Self | None:
        return cls(**read_json(job.scored_in / _FILE)) if is_done(job) else None


def is_done(job: Job) -> bool:
    return (job.scored_in / _FILE).is_file()


def record(job: Job, scores: Scores, parameters: int) -> None:
    run = Run(job.run)
    lines = [json.loads(line) for line in run.metrics_file.read_bytes().splitlines()]
    result = Result(
        scores.bleu,
        scores.bleu_paper,
        scores.chrf,
        scores.signature,
        perplexity=lines[-1].get("valid_perplexity"),
        parameters=parameters,
        seconds=sum(line["seconds"] for line in lines),
        flops=sum(line["flops"] for line in lines),
        devices=run.starts()[-1]["devices"],
        length_ratio=scores.length_ratio,
    )
    write_json(job.scored_in / _FILE, asdict(result))


def texts(job: Job) -> tuple[list[str], list[str]]:
    """Read a finished job's translations and their references."""
    output, right = (next(job.scored_in.glob(f"{name}.*")) for name in ("translation", "reference"))
    translations, references = zip(*two_files(output, right), strict=True)
    return list(translations), list(references)
