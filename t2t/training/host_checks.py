"""Checks that all hosts have the same config, run folder and data before they train together."""

import time
import uuid
import zlib
from collections.abc import Callable

from t2t.backends import multihost
from t2t.config import KEYS, Config, Role, role_of, settings_of
from t2t.data.store import Prepared
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.errors import UserError
from t2t.runs.run_folder import Run, versions
from t2t.runtime.console import notice
from t2t.runtime.files import write_bytes
from t2t.tasks.registry import load_tokenizer

FOLDER_SECONDS = 15


def check_same_config(config: Config) -> None:
    paths = {key for key in KEYS if role_of(key) == Role.CONTENT}  # They may differ among hosts.
    paths |= {"train.init", "train.vectors"}
    settings = {key: value for key, value in settings_of(config).items() if key not in paths}
    settings |= {f"the version of {name}": versions()[name] for name in ("t2t-jax", "jax", "flax")}
    multihost.assert_equal(settings, "Give every host the same config, overrides and set-up.")


def check_shared_folder(run: Run) -> None:
    """Check that every host sees a file that process 0 writes. The folder's path may differ."""
    if multihost.count() == 1:
        return
    probe = run.folder / multihost.broadcast(lambda: f".t2t-{uuid.uuid4().hex}")
    multihost.broadcast(lambda: write_bytes(probe, b""))
    deadline = time.monotonic() + FOLDER_SECONDS
    while not probe.exists() and time.monotonic() < deadline:
        time.sleep(0.5)
    sees = multihost.all_gather(probe.exists())
    multihost.broadcast(probe.unlink)
    if not all(sees):
        raise UserError(
            f"Host {sees.index(False)} does not share the run folder {run.folder}.\n"
            "Give --run (RUN with make) a gs:// path, or a folder on a file system that all mount."
        )


def check_same_data(digests: dict[str, str]) -> None:
    _say_waiting()
    hashes = {f"the hash of data.{split}": digest for split, digest in digests.items()}
    multihost.assert_equal(hashes, "Give every host the same text.")


def broadcast_tokenizer(make: Callable[[], Tokenizer]) -> Tokenizer:
    """Make the tokenizer on process 0, and broadcast it to the other hosts."""
    files = multihost.broadcast(lambda: {name: file.hex() for name, file in make().files.items()})
    return load_tokenizer({name: bytes.fromhex(file) for name, file in files.items()})


def check_same_store(data: Prepared) -> None:
    """Check that the encoded sentences have the same lengths on every host.

    Otherwise the hosts would form different batches, and wait for each other for ever.
    """
    if multihost.count() > 1:
        _say_waiting()
        lengths = [zlib.crc32(side.offsets.data) for side in (data.source, data.target)]
        remedy = "Use the same Python and SentencePiece on all, and delete stores/ in their caches."
        multihost.assert_equal({"the checksum of the encoded corpus": lengths}, remedy)


def _say_waiting() -> None:
    if multihost.count() > 1:
        notice("Waiting for the other hosts' data, however long that takes.")
