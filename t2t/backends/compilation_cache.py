"""Where JAX keeps compiled programs between processes."""

import os
import platform
import threading

import jax
import jaxlib

from t2t.errors import UserError
from t2t.runtime import epath
from t2t.runtime.cache import make_private, programs_folder
from t2t.runtime.console import notice
from t2t.runtime.files import check_writable, fingerprint, locate, nearest_existing
from t2t.runtime.machine import cpu_features

_FOLDER = "jax_compilation_cache_dir"
BUCKET_SECONDS = 30
_usable_buckets: set[str] = set()


def configure() -> None:
    """Set JAX's cache folder: the user's choice if it works, and else one in t2t's cache."""
    # XLA would keep a GPU's autotuning results in a folder beside the programs. Processes that
    # share that folder have crashed on each other's half-written files, and it cannot be a bucket.
    if "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES" not in os.environ:
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    chosen = jax.config.values[_FOLDER]
    if chosen and chosen.startswith("gs://") and not _prepare_bucket(chosen):
        jax.config.update(_FOLDER, None)
    if jax.config.values[_FOLDER] is None:
        # A program that was compiled for one CPU may use instructions that another lacks.
        cpu = fingerprint(platform.machine(), sorted(cpu_features()))[:8]
        folder = programs_folder() / f"jaxlib-{jaxlib.__version__}-{cpu}"
        if os.access(nearest_existing(folder), os.W_OK):
            make_private(folder.parent)
            jax.config.update(_FOLDER, str(folder))
            if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
                jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def _prepare_bucket(bucket: str) -> bool:
    """Whether the bucket is writable. If not, every compilation would wait for it in vain."""
    if bucket in _usable_buckets:
        return True
    outcome = [f"It did not answer within {BUCKET_SECONDS} seconds."]

    def probe() -> None:
        try:
            check_writable(locate(bucket), "")
            outcome.append("")
        except UserError as error:
            outcome.append(str(error).strip())

    prober = threading.Thread(target=probe, daemon=True)
    prober.start()
    prober.join(BUCKET_SECONDS)
    if outcome[-1]:
        notice(f"Compiled programs stay on this machine, and not in {bucket}. {outcome[-1]}")
        return False
    epath.keep_from_tensorflow()
    _usable_buckets.add(bucket)
    return True
