"""Multi30k (Elliott et al. 2016, 2017), downloaded from its publishers' repository."""

from pathlib import Path

from t2t.data.datasets.downloads import download
from t2t.errors import UserError

URL = (
    "https://raw.githubusercontent.com/multi30k/dataset/"
    "a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/"
)
SERVERS = (URL,)
NAMES = tuple(
    f"multi30k/{form}{split}" for form in ("", "tok/") for split in ("train", "val", "test2016")
)
SHA256 = {  # The checksums of the unpacked text files.
    "train.de": "2c2b73fd2b548fbcde3a875e0a78d6ee94d498bfdee6bd3eae3945779e9ddf72",
    "train.en": "460a15fbd157e34a7a9957ee388c1ca247fe47af3ef25fb50442af6c274e0fc6",
    "train.fr": "5925a3c18f1587b6b54b87743106e6e8ab93618edb6f65d19eac0621f853a10d",
    "val.de": "660e09eb7e1da2f856ea13ee5ad3cf6d36b3d5b0b733c857e94c5747a3dfc660",
    "val.en": "1f2a23d992769b5b3d209b0a10dd0b77c08cceb1f20dfb97ed0aafa49d107227",
    "val.fr": "5304e444d842e962b2dda4d816b70b22a1765b15401642b7ca37a67477e708dc",
    "test2016.de": "4be6b5b3236b79c25475c6bb829800a7ce559e9ba7a1f6c2394fe4d40be46d16",
    "test2016.en": "399a4382932c1aadd3ceb9bef1008d388a64c76d4ae4e9d4728c6f4301cac182",
    "test2016.fr": "cb3160d69b002bb638e66cc7612fcd56cb0af82eadc9c142dedc438afb885ef6",
    "tok/test2016.de": "c6a33d39d48f9f510de147651316cd9d918e09ad0219df734a2f16b6baccacc4",
    "tok/test2016.en": "5b7f32627cf99eced828311b955dae9800bb52bc8b91cf8b6526829e605b29d2",
    "tok/train.de": "cb5a23529b65ec2061f1dc446192a9c37382b63cc75f81a0be59d34894b3a505",
    "tok/train.en": "08925f8e0572bcd5a006702fc5fe20e2d77c6917d4eebd576fc20de6693c2119",
    "tok/val.de": "97232bd273eceb7207f689527386a97e4be2616b18ada47576bdaf96c8ae1f00",
    "tok/val.en": "46573ce391ae227f1c72f873392436a20ef18e0a6d518098cfbd70b77c8572ec",
}


def fetch(name: str, languages: tuple[str, str]) -> tuple[Path, Path]:
    """Return a split's source and target text files, downloading them to the cache if needed."""
    split = name.removeprefix("multi30k/")
    source, target = (_download(f"{split}.{language}") for language in languages)
    return source, target


def _download(file: str) -> Path:
    if file not in SHA256:
        raise UserError(
            f"Multi30k has no {file}. Its languages here are en, de and, untokenised, fr."
        )
    stem, _, language = file.replace("test2016", "test_2016_flickr").rpartition(".")
    is_tokenized = file.startswith("tok/")
    url = URL + (f"{stem}.lc.norm.tok.{language}" if is_tokenized else f"raw/{stem}.{language}.gz")
    return download(url, "multi30k", file, SHA256[file])
