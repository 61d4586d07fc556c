"""Decoding an image or a video, and cutting it into square patches.

Images follow Dosovitskiy et al. (2021). A video's patches span a few frames (Arnab et al. 2021).
"""

import math
import warnings
from collections.abc import Iterator
from typing import Any, BinaryIO

import av
import numpy as np
from PIL import Image, ImageOps

from t2t.config import MediaConfig
from t2t.tasks import media_files

_FORMATS = "PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF"
# The formats that FFmpeg may open. Playlists would make it open other files and addresses.
_CONTAINERS = "mov,matroska,avi,mpeg,mpegts,ogg,flv,gif,asf"


def read_image(file: BinaryIO, media: MediaConfig, most: int) -> np.ndarray:
    """Read an image as [patches, features], with the patches in row-major order.

    `most`, the limit on patches, is unused, because every image is resized to the same size.
    """
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            picture = Image.open(file, formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise media_files.too_large() from error
    except Image.UnidentifiedImageError as error:
        raise ValueError(f"it is none of {', '.join(_FORMATS)}") from error
    media_files.check_pixels(*picture.size)
    return _cut_patches(_fit(ImageOps.exif_transpose(picture), media)[None], media, frames=1)


def _fit(picture: Image.Image, media: MediaConfig) -> np.ndarray:
    """Scale and pad a picture to [height, width, channels]. Transparent areas become white."""
    if picture.mode.startswith("I"):  # Pillow would clip 16-bit values to 255 without scaling.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    picture = picture.convert("RGB" if media.colour else "L")
    return np.atleast_3d(np.asarray(ImageOps.pad(picture, (media.width, media.height))))


def _cut_patches(pictures: np.ndarray, media: MediaConfig, frames: int) -> np.ndarray:
    """Cut [time, height, width, channels] into patches that each span `frames` pictures."""
    _, height, width, channels = pictures.shape
    size = media.patch
    cut = pictures.reshape(-1, frames, height // size, size, width // size, size, channels)
    return cut.transpose(0, 2, 4, 1, 3, 5, 6).reshape(-1, media.features)


def read_video(file: BinaryIO, media: MediaConfig, most: int) -> np.ndarray:
    """Read a video as [patches, features]. Refuse one that needs more than `most` patches."""
    most_frames = most // math.prod(media.grid) * media.patch_frames
    pictures: list[np.ndarray] = []
    with av.open(file, "r", container_options={"format_whitelist": _CONTAINERS}) as container:
        for frame in _sample_frames(container, media.frames_per_second):
            if len(pictures) == most_frames:
                raise media_files.too_long(most_frames / media.frames_per_second)
            upright = frame.to_image().rotate(frame.rotation, expand=True)
            pictures.append(_fit(upright, media))
    if not pictures:
        raise ValueError("it has no frames")
    pictures += pictures[-1:] * (-len(pictures) % media.patch_frames)
    return _cut_patches(np.stack(pictures), media, media.patch_frames)


def _sample_frames(container: Any, rate: float) -> Iterator[Any]:
    """Yield `rate` frames for each second of a video: the frame on screen at each sampling time."""
    for stream in container.streams.video[:1]:
        media_files.check_pixels(stream.width, stream.height)
        each = 1 / float(stream.guessed_rate or rate)
        start, shown, ticks, time = None, None, 0, -each
        for frame in container.decode(stream):
            start = frame.time if start is None else start
            time = time + each if frame.time is None else frame.time - start
            # The 1e-3 allows for frame times that the file has rounded to milliseconds.
            while shown and ticks / rate < time - 1e-3:
                yield shown
                ticks += 1
            shown = frame
        while shown and (not ticks or ticks / rate < time + each - 1e-3):
            yield shown
            ticks += 1
