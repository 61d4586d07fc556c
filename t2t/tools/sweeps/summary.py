"""Summarizing a variation over its seeds, and testing its difference from another."""

import statistics
from dataclasses import dataclass

from t2t.metrics import BootstrapResult, bootstrap, measures
from t2t.tools.sweeps import results
from t2t.tools.sweeps.plan import Job, Row, Sweep
from t2t.tools.sweeps.results import Result


@dataclass(frozen=True)
class Summary:
    row: Row
    results: list[Result]
    """The results of the variation's seeds that have finished."""
    scores: list[float]
    gain: float | None = None
    certainty: BootstrapResult = BootstrapResult()

    @property
    def score(self) -> float | None:
        return statistics.mean(self.scores) if self.scores else None

    @property
    def deviation(self) -> float | None:
        return statistics.stdev(self.scores) if len(self.scores) > 1 else None

    def mean(self, figure: str) -> float | None:
        values = [getattr(result, figure) for result in self.results]
        return statistics.mean(values) if values and None not in values else None


def summarise(sweep: Sweep) -> list[Summary]:
    job_results = {job: result for job in sweep.jobs if (result := Result.read(job))}
    scores = {job: getattr(result, sweep.score) for job, result in job_results.items()}
    finished = {
        row.name: [job for job in row.jobs if job in job_results] for row in sweep.rows if row.jobs
    }

    def median(jobs: list[Job]) -> Job:
        return sorted(jobs, key=scores.__getitem__)[(len(jobs) - 1) // 2]

    def summary(row: Row) -> Summary:
        if not row.jobs or not (jobs := finished[row.name]):
            return Summary(row, [], [])
        seed_scores, (lines, references) = (
            [scores[job] for job in jobs],
            results.texts(median(jobs)),
        )
        systems, gain = [lines], None
        if row.against != row.name and (others := finished[row.against or row.name]):
            baseline, its_references = results.texts(median(others))
            if (
                its_references == references
                and job_results[others[0]].signature == job_results[jobs[0]].signature
            ):
                systems = [baseline, lines]
                gain = statistics.mean(seed_scores) - statistics.mean(scores[job] for job in others)
        config = jobs[0].config
        measure = measures(config.data.target_lang, config.decode.tokenize, references)[sweep.score]
        certainty = bootstrap(systems, [references], measure)[-1]
        return Summary(row, [job_results[job] for job in jobs], seed_scores, gain, certainty)

    return list(map(summary, sweep.rows))
