from pathlib import Path
from typing import Annotated

from typer import Option

from t2t.cli.arguments import ConfigName, Overrides
from t2t.cli.reports import report_text


def train(
    config: ConfigName,
    overrides: Overrides = None,
    run: Annotated[Path | None, Option(help="The run folder. [default: runs/<name>]")] = None,
) -> None:
    """Train a model, or resume its run, and score it.

    Example: t2t train base train.steps=1000 --run runs/short
    """
    from t2t.presets import load_config

    settings = load_config(config, *overrides or [])

    from t2t import api
    from t2t.runs import Run

    run = Run.of(settings, run).folder
    api.train(settings, run)
    if settings.data.test or settings.data.valid:
        report = api.evaluate(run, "test" if settings.data.test else "valid")
        print(report.result.samples(), report_text(report), sep="\n")
        if report.is_synthetic:
            print("Next, real text in 20 minutes on two cores: make train CONFIG=multi30k")
