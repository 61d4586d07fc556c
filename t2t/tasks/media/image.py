"""A picture as square patches, line by line (Dosovitskiy et al. 2021)."""

import warnings
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from t2t.config import MediaConfig
from t2t.tasks.media import limits

_FORMATS = "PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF"


def read(file: BinaryIO, media: MediaConfig, most: int) -> np.ndarray:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            picture = Image.open(file, formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise limits.too_large() from error
    except Image.UnidentifiedImageError as error:
        raise ValueError(f"it is none of {', '.join(_FORMATS)}") from error
    limits.check_pixels(*picture.size)
    return patches(fitted(ImageOps.exif_transpose(picture), media)[None], media, frames=1)


def fitted(picture: Image.Image, media: MediaConfig) -> np.ndarray:
    """A picture as [height, width, channels], with white behind transparency and black margins."""
    if picture.mode.startswith("I"):  # Pillow would clip 16 bits, and not scale them.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    picture = picture.convert("RGB" if media.colour else "L")
    return np.atleast_3d(np.asarray(ImageOps.pad(picture, (media.width, media.height))))


def patches(pictures: np.ndarray, media: MediaConfig, frames: int) -> np.ndarray:
    """Cut [time, height, width, channels] into patches that each span `frames` pictures."""
    _, height, width, channels = pictures.shape
    size = media.patch
    cut = pictures.reshape(-1, frames, height // size, size, width // size, size, channels)
    return cut.transpose(0, 2, 4, 1, 3, 5, 6).reshape(-1, media.features)
