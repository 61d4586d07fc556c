from typing import Annotated

from typer import Option

from t2t.cli.arguments import ConfigName, Overrides
from t2t.cli.reports import report_text


def train(
    config: ConfigName,
    overrides: Overrides = None,
    run: Annotated[
        str | None, Option(metavar="DIR", help="The run folder, or gs://... [default: runs/<name>]")
    ] = None,
    fork: Annotated[
        str | None, Option(metavar="RUN[:STEP]", help="Start from another run's checkpoint.")
    ] = None,
) -> None:
    """Train a model, or resume its run, and score it.

    Example: t2t train base train.steps=1000 --run runs/short
    """
    from t2t.presets import load_config

    settings = load_config(config, *overrides or [])

    from t2t import api, hosts
    from t2t.runs import Run

    api.train(settings, run, fork=fork)
    if settings.data.test or settings.data.valid:
        report = api.evaluate(
            Run.of(settings, run).folder, "test" if settings.data.test else "valid"
        )
        if not hosts.is_leader():
            return
        print(report.result.samples(), report_text(report), sep="\n")
        if report.is_synthetic:
            print("Next, real text in 20 minutes on two cores: make train CONFIG=multi30k")
