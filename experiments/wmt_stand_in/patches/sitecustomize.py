"""On `PYTHONPATH`, this makes t2t's TFDS process accept stand-in archives and download nothing."""

import os
import sys
from pathlib import Path
from typing import Any

if "t2t.data.tfds_export" in sys.orig_argv:
    from tensorflow_datasets.core import shuffle
    from tensorflow_datasets.core.download import checksums, downloader, util
    from tensorflow_datasets.translate.wmt14 import Wmt14Translate

    def refuse(self: Any, url: str, *args: Any, **kwargs: Any) -> None:
        raise util.DownloadError(f"Failed to get url {url}. HTTP code: 503 (simulated).")

    manual = Path(os.environ["T2T_CACHE"], "tfds", "downloads", "manual")
    Wmt14Translate.url_infos = {
        url: checksums.compute_url_info(manual / info.filename)
        for url, info in checksums.get_all_url_infos().items()
        if info.filename and (manual / info.filename).is_file()
    }
    downloader._Downloader.download = refuse
    if sum(path.stat().st_size for path in manual.glob("*")) < 100e6:
        shuffle.MAX_MEM_BUFFER_SIZE = 100_000  # So that it spills to disk, as it does at full size.
