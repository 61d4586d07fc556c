"""Decoding a sound file, and turning it into log-mel features.

A model that t2t trains gets Kaldi's features, with several frames to a position. An imported
Whisper gets its own, in windows of 30 seconds.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

import av
import kaldi_native_fbank
import numpy as np
import soundfile
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, signal

from t2t.config import MediaConfig
from t2t.tasks import media_files

_FRAMES_PER_SECOND = 100
_RANGE = 14  # In nats, about 60 dB. Sound this far below the peak is only codec noise.
_WHISPER_RATE, _WHISPER_FRAME, _WHISPER_HOP = 16_000, 400, 160
_WHISPER_RANGE = 8  # In powers of ten. Whisper clamps its spectrum at this far below the peak.
_PAUSE_SECONDS = 0.2
_SILENCE = 1e-3  # The largest amplitude that counts as silence: 60 dB under full scale.
# The formats that FFmpeg may open. Playlists would make it open other files and addresses.
_CONTAINERS = "mov,matroska,aac,amr,asf,avi,mpeg,mpegts,ogg,flv"
_INVERTED = -0.5  # A channel is inverted if its correlation with the loudest is below this.


def read_audio(file: BinaryIO, media: MediaConfig, most: int) -> np.ndarray:
    """Read a recording as log-mel [positions, features]. Refuse one over `most` positions."""
    seconds = most * media.subsampling / _FRAMES_PER_SECOND
    with _open_sound(file) as sound:
        rate = sound.rate
        samples = sound.read(int(seconds * rate) + 1)
    if len(samples) > seconds * rate:
        raise media_files.too_long(seconds)
    if not len(samples):
        raise ValueError("it has no samples")
    frames = log_mel(signal.resample_poly(samples, media.sample_rate, rate), media)
    frames = np.maximum(frames, frames.max() - _RANGE)
    frames = (frames - frames.mean()) / (frames.std() + 1e-3)  # Loudness must not matter.
    whole = np.pad(frames, [(0, -len(frames) % media.subsampling), (0, 0)], "edge")
    return whole.reshape(-1, media.features)[:most]


def log_mel(samples: np.ndarray, media: MediaConfig) -> np.ndarray:
    """The log-mel spectrogram of a recording, as Kaldi computes it but without dither."""
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.samp_freq, options.frame_opts.dither = media.sample_rate, 0
    options.mel_opts.num_bins = media.mel_bins
    bank = kaldi_native_fbank.OnlineFbank(options)
    one_frame = np.pad(samples, (0, max(0, media.sample_rate // 40 + 1 - len(samples))))
    bank.accept_waveform(media.sample_rate, (2**15 * one_frame).tolist())
    bank.input_finished()
    return np.array([bank.get_frame(number) for number in range(bank.num_frames_ready)])


def read_whisper_window(file: BinaryIO, media: MediaConfig) -> np.ndarray:
    """Return Whisper's features for a training recording. Refuse one longer than a window."""
    first, *others = split_at_pauses(file, _window_seconds(media))
    if others:
        raise media_files.OverLimit(
            f"is longer than {_window_seconds(media):g} seconds, the most that Whisper learns "
            "from at once.\nCut it, together with its text"
        )
    return whisper_log_mel(first, media)


def read_whisper_windows(file: BinaryIO, media: MediaConfig) -> list[np.ndarray]:
    """Return Whisper's features for each window of a recording, skipping the silent windows.

    Whisper would make up text for silence.
    """
    stretches = split_at_pauses(file, _window_seconds(media))
    return [
        whisper_log_mel(samples, media) for samples in stretches if abs(samples).max() > _SILENCE
    ]


def whisper_log_mel(samples: np.ndarray, media: MediaConfig) -> np.ndarray:
    """Pad `samples` to one window, and return Whisper's log-mel [positions, 2 frames x bands]."""
    length = 2 * media.window * _WHISPER_HOP
    padded = np.pad(
        np.pad(samples[:length], (0, max(0, length - len(samples)))), _WHISPER_FRAME // 2, "reflect"
    )
    # Only this many frames overlap the samples. The later ones are all zeros.
    sounding = min(2 * media.window, (len(samples) + _WHISPER_FRAME) // _WHISPER_HOP)
    frames = sliding_window_view(padded, _WHISPER_FRAME)[::_WHISPER_HOP][
        :sounding
    ] * signal.get_window("hann", _WHISPER_FRAME)
    bands = np.zeros((2 * media.window, media.mel_bins))
    bands[:sounding] = np.einsum(
        "ft,bt->fb", np.abs(fft.rfft(frames)) ** 2, _mel_filters(media.mel_bins)
    )
    logs = np.log10(np.maximum(bands, 1e-10))
    return np.float32((np.maximum(logs, logs.max() - _WHISPER_RANGE) + 4) / 4).reshape(
        media.window, -1
    )


def _window_seconds(media: MediaConfig) -> float:
    return 2 * media.window * _WHISPER_HOP / _WHISPER_RATE


def split_at_pauses(file: BinaryIO, seconds: float) -> Iterator[np.ndarray]:
    """Cut a recording at pauses, and yield 16 kHz samples for each part of up to `seconds`."""
    with _open_sound(file) as sound:
        rate, most = sound.rate, int(seconds * sound.rate)
        samples, is_first = np.zeros(0, np.float32), True
        while True:
            # Reading half a window ahead keeps the last stretch from being very short.
            samples = np.concatenate([samples, sound.read(most * 3 // 2 - len(samples))])
            if is_first and not len(samples):
                raise ValueError("it has no samples")
            if not len(samples):
                return
            cut = len(samples) if len(samples) <= most else _find_pause(samples, most, rate)
            yield signal.resample_poly(samples[:cut], _WHISPER_RATE, rate)
            samples, is_first = samples[cut:], False


def _find_pause(samples: np.ndarray, most: int, rate: int) -> int:
    """Return the sample index at which to cut: the quietest moment from `most` / 2 to `most`.

    `most` is the most samples that may precede the cut. At least `most` / 6 samples remain after
    it, so that the recording's last part is not very short.
    """
    first, last = most // 2, min(most, len(samples) - most // 6)
    width = min(int(_PAUSE_SECONDS * rate), (last - first) // 2)
    energy = np.cumsum(np.square(samples[first:last], dtype=np.float64))
    from_the_end = (energy[width:] - energy[:-width])[::-1].argmin()
    return last - 1 - int(from_the_end) - width // 2


@functools.cache
def _mel_filters(bands: int) -> np.ndarray:
    """Return Slaney's mel filters: equal-area triangles, spaced linearly to 1 kHz, then by log."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(_WHISPER_RATE / 2 / 1000) / step, bands + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))[:, None]
    hertz = fft.rfftfreq(_WHISPER_FRAME, 1 / _WHISPER_RATE)[None]
    rising = (hertz - edges[:-2]) / (edges[1:-1] - edges[:-2])
    falling = (edges[2:] - hertz) / (edges[2:] - edges[1:-1])
    return np.maximum(0, np.minimum(rising, falling)) * 2 / (edges[2:] - edges[:-2])


class _Sound(NamedTuple):
    rate: int
    read_channels: Callable[[int], np.ndarray]
    """Reads that many samples as [samples, channels], or fewer at the end of the recording."""

    def read(self, count: int) -> np.ndarray:
        """Read `count` samples as mono, flipping any phase-inverted channel so it cannot cancel."""
        channels = self.read_channels(count)
        if not np.isfinite(channels).all():
            raise ValueError("it has samples that are not numbers")
        products = np.einsum("sc,sd->cd", channels, channels, dtype=np.float64)
        norms = np.sqrt(products.diagonal())
        is_inverted = products[norms.argmax()] < _INVERTED * norms.max() * norms
        return np.where(is_inverted, -channels, channels).mean(axis=1)


@contextlib.contextmanager
def _open_sound(file: BinaryIO) -> Iterator[_Sound]:
    """Open a recording with libsndfile (WAV, FLAC, Ogg, MP3), or else FFmpeg (M4A, WebM, video)."""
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
            yield _Sound(plain.samplerate, lambda n: plain.read(n, "float32", always_2d=True))


def _first_track(container: Any) -> _Sound:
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

    return _Sound(track.rate, read_channels)
