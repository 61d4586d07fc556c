from typing import Annotated

from typer import Option

import t2t
from t2t.cli.arguments import ConfigName, Overrides, Plugin


def prepare(
    config: ConfigName,
    overrides: Overrides = None,
    output: Annotated[
        str | None,
        Option(
            metavar="DIR",
            help="Copy the prepared data to this folder or bucket, for use as T2T_DATA elsewhere.",
        ),
    ] = None,
    plugin: Plugin = None,
) -> None:
    """Download and encode a config's data, as train does first. Prints the folder that holds it.

    Example: t2t prepare base --output gs://my-bucket/wmt14
    """
    print(t2t.prepare(config, *overrides or [], output=output, plugin=plugin))
