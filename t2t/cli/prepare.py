from t2t.cli.arguments import ConfigName, Overrides


def prepare(config: ConfigName, overrides: Overrides = None) -> None:
    """Download and encode a config's data, as train does first. Prints the store's folder.

    Example: t2t prepare base
    """
    from t2t.data import prepare
    from t2t.presets import load_config

    data = load_config(config, *overrides or []).data
    print(prepare.prepare(data, prepare.gather(data)).folder)
