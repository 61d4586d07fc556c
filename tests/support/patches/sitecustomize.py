"""On `PYTHONPATH`, this makes t2t take stand-in archives for WMT's, from a server on loopback.

`T2T_STAND_IN` holds JSON: the `server`'s address, the archives' `checksums`, and how many `pairs`
each split has. Every request goes to that server, so none leaves the machine.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

_is_tfds = "t2t.data.datasets.tfds_export" in sys.orig_argv
_is_t2t = any(Path(word).name == "t2t" or "import t2t" in word for word in sys.orig_argv[1:3])

if "T2T_STAND_IN" in os.environ and (_is_tfds or _is_t2t):
    import requests

    from t2t.data.datasets import downloads, wmt14

    stand_in = json.loads(os.environ["T2T_STAND_IN"])
    checksums, request = stand_in["checksums"], requests.Session.request

    def on_loopback(self: Any, method: str, url: str, **options: Any) -> Any:
        self.trust_env = False  # No proxy.
        return request(self, method, stand_in["server"] + urlsplit(url).path, **options)

    requests.Session.request = on_loopback
    downloads.FIRST_WAIT_SECONDS = 0.01
    wmt14.PAIRS |= stand_in["pairs"]
    for name, archive in wmt14.ARCHIVES.items():
        wmt14.ARCHIVES[name] = archive._replace(sha256=checksums.get(archive.path.name, ""))

if "T2T_STAND_IN" in os.environ and _is_tfds:
    from tensorflow_datasets.core import shuffle
    from tensorflow_datasets.core.download.checksums import UrlInfo
    from tensorflow_datasets.translate.wmt14 import Wmt14Translate

    Wmt14Translate.url_infos = {
        archive.url: UrlInfo(stand_in["sizes"][file], archive.sha256, file)
        for archive in wmt14.ARCHIVES.values()
        if (file := archive.path.name) in checksums
    }
    shuffle.MAX_MEM_BUFFER_SIZE = 100_000  # So that it spills to disk, as it does at full size.
