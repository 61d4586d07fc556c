"""A recording as log-mel frames, several to a position."""

from typing import BinaryIO

import kaldi_native_fbank
import numpy as np
from scipy.signal import resample_poly

from t2t.config import MediaConfig
from t2t.tasks.media import limits
from t2t.tasks.media.sound import open_sound

_FRAMES_A_SECOND = 100
_RANGE = 14  # In nats, about 60 dB. What is quieter than that is noise, and depends on the codec.


def read(file: BinaryIO, media: MediaConfig, most: int) -> np.ndarray:
    seconds = most * media.subsampling / _FRAMES_A_SECOND
    with open_sound(file) as sound:
        rate = sound.rate
        samples = sound.read(int(seconds * rate) + 1)
    if len(samples) > seconds * rate:
        raise limits.too_long(seconds)
    if not len(samples):
        raise ValueError("it has no samples")
    frames = log_mel(resample_poly(samples, media.sample_rate, rate), media)
    frames = np.maximum(frames, frames.max() - _RANGE)
    frames = (frames - frames.mean()) / (frames.std() + 1e-3)  # So loudness does not matter.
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
