"""What several hosts must have in common before they train as one."""

import time
import uuid
import zlib
from collections.abc import Callable

import jax
import numpy as np
from jax.sharding import Mesh

from t2t import devices, hosts
from t2t.config import Config, settings_of
from t2t.data.prepare import Prepared
from t2t.data.tokenizers.loading import load_tokenizer
from t2t.data.tokenizers.subword import Tokenizer
from t2t.errors import UserError
from t2t.runs import BY_CONTENT, Run, versions
from t2t.system.console import notice
from t2t.system.files import write_bytes

FOLDER_SECONDS = 15


def on_settings(config: Config) -> None:
    paths = {*BY_CONTENT, "train.init", "train.vectors"}  # They may differ among hosts.
    settings = {key: value for key, value in settings_of(config).items() if key not in paths}
    settings |= {f"the version of {name}": versions()[name] for name in ("t2t-jax", "jax", "flax")}
    hosts.agree(settings, "Give every host the same config, overrides and set-up.")


def on_devices(count: int | None) -> Mesh:
    """The mesh of all hosts, once a collective has shown that its devices can talk."""
    with hosts.starting_devices():
        mesh = devices.make_mesh(count)
        if jax.process_count() != hosts.count():
            raise UserError(
                f"JAX's devices are on {jax.process_count()} hosts, but {hosts.count()} joined.\n"
                "Give every host the same build of JAX, and join before anything else uses JAX."
            )
        if mesh.is_multi_process:
            devices.fetch(devices.place(np.zeros(mesh.size, np.int32), mesh, devices.ROWS))
        hosts.wait()
    return mesh


def on_folder(run: Run) -> None:
    """The others must see a file that the leader writes there. Its path may differ among them."""
    if hosts.count() == 1:
        return
    probe = run.folder / hosts.from_leader(lambda: f".t2t-{uuid.uuid4().hex}")
    hosts.from_leader(lambda: write_bytes(probe, b""))
    deadline = time.monotonic() + FOLDER_SECONDS
    while not probe.exists() and time.monotonic() < deadline:
        time.sleep(0.5)
    sees = hosts.gather(probe.exists())
    hosts.from_leader(probe.unlink)
    if not all(sees):
        raise UserError(
            f"Host {sees.index(False)} does not share the run folder {run.folder}.\n"
            "Give --run (RUN with make) a gs:// path, or a folder on a file system that all mount."
        )


def on_text(digests: dict[str, str]) -> None:
    _say_waiting()
    hashes = {f"the hash of data.{split}": digest for split, digest in digests.items()}
    hosts.agree(hashes, "Give every host the same text.")


def on_tokenizer(make: Callable[[], Tokenizer]) -> Tokenizer:
    """The leader's."""
    files = hosts.from_leader(lambda: {name: file.hex() for name, file in make().files.items()})
    return load_tokenizer({name: bytes.fromhex(file) for name, file in files.items()})


def on_store(data: Prepared) -> None:
    """Equal lengths make equal plans. Without those, hosts would wait for each other for ever."""
    if hosts.count() > 1:
        _say_waiting()
        lengths = [zlib.crc32(side.offsets.data) for side in (data.source, data.target)]
        remedy = "Use the same Python and SentencePiece on all, and delete stores/ in their caches."
        hosts.agree({"the checksum of the encoded corpus": lengths}, remedy)


def _say_waiting() -> None:
    if hosts.count() > 1:
        notice("Waiting for the other hosts' data, however long that takes.")
