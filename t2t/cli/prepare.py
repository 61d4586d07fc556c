from typing import Annotated

from typer import Option

from t2t.cli.arguments import ConfigName, Overrides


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
) -> None:
    """Download and encode a config's data, as train does first. Prints the folder that holds it.

    Example: t2t prepare base --output gs://my-bucket/wmt14
    """
    from t2t.config.loading import load_config
    from t2t.data import gathering, prepare
    from t2t.system.files import check_writable, locate

    settings = load_config(config, *overrides or [])
    if output:
        check_writable(locate(output), "Choose another --output.")
    data, tokenizer = settings.data, None
    if settings.train.init or settings.distill.teacher or data.tokenizer:
        # Another model supplies the vocabulary or the targets.
        from t2t.training import training_data

        gathered = training_data.prepare_training_data(settings, run=None, fork=None)
        corpus, text, tokenizer = gathered.corpus, gathered.text, gathered.tokenizer
    else:
        corpus = text = gathering.gather_for_training(data)
    prepared = prepare.prepare(data, text, tokenizer)
    if output:
        prepare.export(data, corpus, text, prepared, locate(output))
    print(prepared.folder)
