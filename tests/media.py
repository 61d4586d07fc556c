"""Synthetic recordings, pictures and videos, in real files."""

from fractions import Fraction

import av
import numpy as np
import soundfile
from PIL import Image

PITCHES = {"low": 300, "middle": 900, "high": 2400}
DIRECTIONS = {"left": (0, -1), "right": (0, 1), "up": (-1, 0), "down": (1, 0)}


def tones(words, rate=8000, seconds=0.12):
    times = np.arange(int(rate * seconds)) / rate
    each = (np.sin(2 * np.pi * PITCHES[word] * times) * np.hanning(len(times)) for word in words)
    return 0.5 * np.concatenate(list(each))


def write_recordings(table, count, seed):
    random, rows = np.random.default_rng(seed), ["file,text"]
    (table.parent / "clips").mkdir(exist_ok=True)
    for number in range(count):
        words = random.choice(list(PITCHES), random.integers(1, 3))
        sound = tones(words, seconds=random.uniform(0.1, 0.14))
        name = f"clips/{table.stem}  {number}.{'wav' if number % 2 else 'flac'}"
        soundfile.write(table.parent / name, sound + random.normal(0, 0.003, len(sound)), 8000)
        rows.append(f"{name},{' '.join(words)}")
    table.write_text("\n".join(rows))


def moving_square(direction, random, frames=4, size=16):
    """It starts anywhere and wraps around, so every frame is equally likely for each direction."""
    picture = np.zeros((size, size), np.uint8)
    picture[:5, :5] = 255
    start, step = random.integers(0, size, 2), 2 * np.array(DIRECTIONS[direction])
    return [np.roll(picture, start + time * step, (0, 1)) for time in range(frames)]


def write_video(path, pictures, rate=8, codec="mpeg4", rotation=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, Fraction(rate))
        stream.height, stream.width = pictures[0].shape
        if rotation:
            stream.set_display_rotation(rotation)
        for picture in pictures:
            frame = av.VideoFrame.from_image(Image.fromarray(picture).convert("RGB"))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
