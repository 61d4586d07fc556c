"""Time, memory and disk of the data path at WMT's size, on a synthetic enlargement of its samples.

    T2T_DATA=... python -m tests.support.offline python -m experiments.wmt_size.run STAGE

`archives` downloads the English-German archives from loopback, and has TFDS write their text.
`french` does the same with all the pairs in the gzipped files of the French giga corpus.
`text` is the rest of `t2t prepare`, and the batcher.
"""

import argparse
import gzip
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import t2t
from experiments.measuring import T2T, measure
from experiments.wmt_size.enlarge import PAIRS, enlarged
from t2t.data.batches import BatchSampler, DataLoader
from t2t.data.splits import gather
from t2t.data.store import prepare
from t2t.runtime.files import size_of
from tests.support import wmt_archives
from tests.support.download_server import serving

SHARES = {"europarl-v7": 0.425, "commoncrawl": 0.53, "nc-v9": 0.045}  # About those of WMT14.
UPDATES = 3000


def archives_stage(data: Path, pairs: int, cache: Path) -> None:
    contents = wmt_archives.contents(data, "de")
    for part, share in SHARES.items():
        files = contents[f"training-parallel-{part}.tgz"]
        for name in files:
            files[name] = b"".join(enlarged(data, name[-2:], round(share * pairs)))
        # WMT's archives are three times as large, because they hold other languages too.
        files |= {f"{name}.{other}": text for name, text in files.items() for other in ("cs", "es")}
    _measure_text("base", contents, cache)


def french_stage(data: Path, pairs: int, cache: Path) -> None:
    """German stands in for the French, which the samples lack."""
    contents = wmt_archives.contents(data, "fr")
    for name in (files := contents["training-giga-fren.tar"]):
        pieces = enlarged(data, "en" if name.endswith(".en.gz") else "de", pairs)
        files[name] = b"".join(gzip.compress(piece, 1) for piece in pieces)
    _measure_text("base-enfr", contents, cache)


def _measure_text(preset: str, contents: dict[str, dict[str, bytes]], cache: Path) -> None:
    with serving(wmt_archives.packed(contents)) as server:
        contents.clear()
        os.environ |= wmt_archives.environment(server)
        config = f"t2t.load_config('{preset}', 'data.check_languages=false')"
        code = f"import t2t, t2t.data.splits as data; data.gather({config}.data)"
        measure("From archives to text", ["-c", code], cache)
    (english,) = cache.glob("text/*-train/text.en")
    with english.open("rb") as lines:
        print(f"{sum(1 for _ in lines):,} pairs, {size_of(english.parent) / 1e9:.1f} GB of text")


def text_stage(data: Path, pairs: int, cache: Path) -> None:
    for language in "en", "de":
        with (cache.parent / f"train.{language}").open("wb") as file:
            file.writelines(enlarged(data, language, pairs))
    print(f"Text: {sum(path.stat().st_size for path in cache.parent.iterdir()) / 1e9:.1f} GB")
    settings = ["base", f"data.train={cache.parent / 'train'}", "data.valid=", "data.test="]
    measure(f"prepare, {pairs:,} pairs", [*T2T, "prepare", *settings], cache)

    config = t2t.load_config(*settings)
    store = prepare(config.data, gather(config.data))
    for name, packed in ("buckets", False), ("packed", True):
        started = time.monotonic()
        lengths = store.source.lengths(), store.target.lengths()
        plan = BatchSampler(*lengths, config.train.batch_tokens, packed, seed=0)
        batches, planned = (
            DataLoader(store.source, store.target, plan, 8, 2**20, token_multiple=8),
            time.monotonic(),
        )
        tokens = sum(np.count_nonzero(batches[n].target.segments) for n in range(UPDATES))
        print(
            f"{name}: planned in {planned - started:.0f} s, {batches.fill:.1%} full on eight "
            f"devices and {replace(batches, devices=1).fill:.1%} on one, "
            f"{tokens / (time.monotonic() - planned) / 1e6:.1f}M target tokens/s on one core"
        )


def main() -> None:
    stages = {"archives": archives_stage, "french": french_stage, "text": text_stage}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=stages)
    parser.add_argument("--pairs", type=int, default=PAIRS)
    arguments = parser.parse_args()
    if "T2T_DATA" not in os.environ:
        parser.error("Set T2T_DATA to the folder of samples that docs/development.md describes.")
    with tempfile.TemporaryDirectory(prefix="t2t-wmt-size-") as folder:
        cache = Path(folder, "cache")
        os.environ["T2T_CACHE"] = str(cache)
        stages[arguments.stage](Path(os.environ["T2T_DATA"]), arguments.pairs, cache)


if __name__ == "__main__":
    main()
