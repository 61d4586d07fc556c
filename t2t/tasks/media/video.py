"""A video as patches that span a few frames (Arnab et al. 2021)."""

import math
from collections.abc import Iterator
from typing import Any, BinaryIO

import av
import numpy as np

from t2t.config import MediaConfig
from t2t.tasks.media import image, limits

# Playlists are left out, as they would have other files and addresses opened.
_CONTAINERS = "mov,matroska,avi,mpeg,mpegts,ogg,flv,gif,asf"


def read(file: BinaryIO, media: MediaConfig, most: int) -> np.ndarray:
    most_frames = most // math.prod(media.grid) * media.patch_frames
    pictures: list[np.ndarray] = []
    with av.open(file, "r", container_options={"format_whitelist": _CONTAINERS}) as container:
        for frame in _sampled(container, media.frames_per_second):
            if len(pictures) == most_frames:
                raise limits.too_long(most_frames / media.frames_per_second)
            upright = frame.to_image().rotate(frame.rotation, expand=True)
            pictures.append(image.fitted(upright, media))
    if not pictures:
        raise ValueError("it has no frames")
    pictures += pictures[-1:] * (-len(pictures) % media.patch_frames)
    return image.patches(np.stack(pictures), media, media.patch_frames)


def _sampled(container: Any, rate: float) -> Iterator[Any]:
    """Resample a video to the configured frame rate, taking the frame shown at each time."""
    for stream in container.streams.video[:1]:
        limits.check_pixels(stream.width, stream.height)
        each = 1 / float(stream.guessed_rate or rate)
        start, shown, ticks, time = None, None, 0, -each
        for frame in container.decode(stream):
            start = frame.time if start is None else start
            time = time + each if frame.time is None else frame.time - start
            while shown and ticks / rate < time - 1e-3:  # Times are rounded to milliseconds.
                yield shown
                ticks += 1
            shown = frame
        while shown and (not ticks or ticks / rate < time + each - 1e-3):
            yield shown
            ticks += 1
