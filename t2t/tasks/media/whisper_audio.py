"""A recording as Whisper hears it: windows of 30 seconds, each as a log-mel spectrogram."""

import functools
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, signal

from t2t.config import MediaConfig
from t2t.tasks.media import limits
from t2t.tasks.media.sound import open_sound

_RATE, _FRAME, _HOP = 16_000, 400, 160
_RANGE = 8  # In powers of ten. What is quieter than that below the loudest counts as that quiet.
_PAUSE_SECONDS = 0.2
_SILENCE = 1e-3  # The largest sample that counts as none: 60 dB under full scale.


def read(file: BinaryIO, media: MediaConfig) -> np.ndarray:
    """The one window of a recording to train on."""
    first, *others = _stretches(file, _seconds(media))
    if others:
        raise limits.OverLimit(
            f"is longer than {_seconds(media):g} seconds, the most that Whisper learns from at "
            "once.\nCut it, together with its text"
        )
    return log_mel(first, media)


def windows(file: BinaryIO, media: MediaConfig) -> list[np.ndarray]:
    """The windows of any recording, but none of silence, for which Whisper makes up text."""
    stretches = _stretches(file, _seconds(media))
    return [log_mel(samples, media) for samples in stretches if abs(samples).max() > _SILENCE]


def log_mel(samples: np.ndarray, media: MediaConfig) -> np.ndarray:
    """[positions, 2 frames x bands], of the samples and of the silence that fills the window."""
    length = 2 * media.window * _HOP
    padded = np.pad(
        np.pad(samples[:length], (0, max(0, length - len(samples)))), _FRAME // 2, "reflect"
    )
    sounding = min(2 * media.window, (len(samples) + _FRAME) // _HOP)  # The other frames are zeros.
    frames = sliding_window_view(padded, _FRAME)[::_HOP][:sounding] * signal.get_window(
        "hann", _FRAME
    )
    bands = np.zeros((2 * media.window, media.mel_bins))
    bands[:sounding] = np.einsum(
        "ft,bt->fb", np.abs(fft.rfft(frames)) ** 2, _mel_filters(media.mel_bins)
    )
    logs = np.log10(np.maximum(bands, 1e-10))
    return np.float32((np.maximum(logs, logs.max() - _RANGE) + 4) / 4).reshape(media.window, -1)


def _seconds(media: MediaConfig) -> float:
    return 2 * media.window * _HOP / _RATE


def _stretches(file: BinaryIO, seconds: float) -> Iterator[np.ndarray]:
    """Cut a recording in its pauses, into stretches of up to `seconds` at Whisper's rate."""
    with open_sound(file) as sound:
        rate, most = sound.rate, int(seconds * sound.rate)
        samples, is_first = np.zeros(0, np.float32), True
        while True:
            # It reads half a window ahead, so that the last stretch is never a mere scrap.
            samples = np.concatenate([samples, sound.read(most * 3 // 2 - len(samples))])
            if is_first and not len(samples):
                raise ValueError("it has no samples")
            if not len(samples):
                return
            cut = len(samples) if len(samples) <= most else _pause(samples, most, rate)
            yield signal.resample_poly(samples[:cut], _RATE, rate)
            samples, is_first = samples[cut:], False


def _pause(samples: np.ndarray, most: int, rate: int) -> int:
    """The quietest moment in the second half of a window, which leaves a sixth of one after it."""
    first, last = most // 2, min(most, len(samples) - most // 6)
    width = min(int(_PAUSE_SECONDS * rate), (last - first) // 2)
    energy = np.cumsum(np.square(samples[first:last], dtype=np.float64))
    from_the_end = (energy[width:] - energy[:-width])[::-1].argmin()
    return last - 1 - int(from_the_end) - width // 2


@functools.cache
def _mel_filters(bands: int) -> np.ndarray:
    """Slaney's triangles of equal area, on a scale that is linear up to 1 kHz and then log."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(_RATE / 2 / 1000) / step, bands + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))[:, None]
    hertz = fft.rfftfreq(_FRAME, 1 / _RATE)[None]
    rising = (hertz - edges[:-2]) / (edges[1:-1] - edges[:-2])
    falling = (edges[2:] - hertz) / (edges[2:] - edges[1:-1])
    return np.maximum(0, np.minimum(rising, falling)) * 2 / (edges[2:] - edges[:-2])
