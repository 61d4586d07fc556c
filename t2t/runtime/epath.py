"""The path library through which Orbax and JAX's compilation cache reach their files."""

from t2t.runtime.environment import environment_defaults


def keep_from_tensorflow() -> None:
    """Keep epath from importing TensorFlow, which it decides once, on its first use."""
    from etils import epath

    with environment_defaults(EPATH_USE_TF="0"):
        epath.Path(".").exists()
