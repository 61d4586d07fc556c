"""Decoding a sound file into one channel of samples, a part at a time."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

import av
import numpy as np
import soundfile

# Playlists are left out, as they would have other files and addresses opened.
_CONTAINERS = "mov,matroska,aac,amr,asf,avi,mpeg,mpegts,ogg,flv"
_INVERTED = -0.5  # The correlation with the loudest channel below which a channel is inverted.


class Sound(NamedTuple):
    rate: int
    read_channels: Callable[[int], np.ndarray]
    """Returns the next [samples, channels], of which there are fewer only at the end."""

    def read(self, count: int) -> np.ndarray:
        """The mean of the channels. An inverted one is turned over, or it would cancel another."""
        channels = self.read_channels(count)
        if not np.isfinite(channels).all():
            raise ValueError("it has samples that are not numbers")
        products = np.einsum("sc,sd->cd", channels, channels, dtype=np.float64)
        norms = np.sqrt(products.diagonal())
        is_inverted = products[norms.argmax()] < _INVERTED * norms.max() * norms
        return np.where(is_inverted, -channels, channels).mean(axis=1)


@contextlib.contextmanager
def open_sound(file: BinaryIO) -> Iterator[Sound]:
    """libsndfile reads WAV, FLAC, Ogg and MP3. FFmpeg reads M4A, WebM and a video's sound."""
    try:
        plain = soundfile.SoundFile(file)
    except soundfile.LibsndfileError as refusal:
        file.seek(0)
        try:
            container = av.open(file, "r", container_options={"format_whitelist": _CONTAINERS})
        except (av.FFmpegError, OSError):
            raise refusal from None  # FFmpeg would say only "Invalid argument".
        with container:
            yield _first_track(container)
    else:
        with plain:
            yield Sound(plain.samplerate, lambda n: plain.read(n, "float32", always_2d=True))


def _first_track(container: Any) -> Sound:
    if not container.streams.audio:
        raise ValueError("it has no sound track")
    track = container.streams.audio[0]
    to_floats = av.AudioResampler("fltp", track.layout, track.rate)
    blocks = (
        block.to_ndarray().T
        for frame in container.decode(track)
        for block in to_floats.resample(frame)
    )
    ahead = np.zeros((0, track.layout.nb_channels), np.float32)

    def read_channels(count: int) -> np.ndarray:
        nonlocal ahead
        parts, size = [ahead], len(ahead)
        while size < count and (block := next(blocks, None)) is not None:
            parts.append(block)
            size += len(block)
        samples, ahead = np.split(np.concatenate(parts), [count])
        return samples

    return Sound(track.rate, read_channels)
