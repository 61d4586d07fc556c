"""`media`: how recordings, images and videos become a sequence of vectors."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from t2t.config.base import BaseConfig, Rate
from t2t.config.roles import Role

Medium = Literal["audio", "image", "video"]


class MediaConfig(BaseConfig):
    kind: Medium | None = None
    """What the sources are: files of `audio`, `image` or `video`. With `null` they are text."""
    sample_rate: Annotated[int, Field(ge=4000, le=96_000)] = 16_000
    """Audio is resampled to this rate."""
    mel_bins: Annotated[int, Field(ge=4, le=256)] = 80
    """The number of mel bands in a frame of audio. Frames are 25 ms long and 10 ms apart."""
    subsampling: PositiveInt = 4
    """The frames of audio that make one position."""
    front_end: Literal["projection", "whisper"] = "projection"
    """How audio reaches the encoder: by a `projection` of each position's frames, or as in
    `whisper`, with its own features, two convolutions and windows of a fixed length."""
    window: PositiveInt = 1500
    """With Whisper's front end, the positions of a window. 1,500 are 30 seconds."""
    language: Annotated[str | None, Role.RECIPE] = None
    """The language that is spoken, for fine-tuning a Whisper that knows several."""
    frequency_mask: Annotated[NonNegativeInt, Role.REGULARIZER] = 27
    """In training, SpecAugment masks two spans of up to this many mel bands."""
    time_mask: Annotated[Rate, Role.REGULARIZER] = 0.1
    """SpecAugment masks two spans of frames, each up to this fraction of the recording."""
    height: PositiveInt = 224
    """The height in pixels to which pictures are scaled and padded."""
    width: PositiveInt = 224
    """The width in pixels to which pictures are scaled and padded."""
    colour: bool = True
    """With `false`, pictures are read as grey."""
    patch: PositiveInt = 16
    """The side of a square patch in pixels. Each patch is one position of the source."""
    frames_per_second: PositiveFloat = 8.0
    """Video is sampled at this rate."""
    patch_frames: PositiveInt = 2
    """The frames of video that a patch spans."""

    @property
    def has_windows(self) -> bool:
        return self.front_end == "whisper"

    @property
    def grid(self) -> tuple[int, ...]:
        """The positions along each axis but the first, which is time or an image's height."""
        down, across = self.height // self.patch, self.width // self.patch
        return {"image": (across,), "video": (down, across)}.get(self.kind or "", ())

    @property
    def features(self) -> int:
        """The number of features at each position."""
        if self.kind == "audio":
            return self.subsampling * self.mel_bins
        frames = self.patch_frames if self.kind == "video" else 1
        return frames * self.patch**2 * (3 if self.colour else 1)

    @property
    def dtype(self) -> str:
        return "<f2" if self.kind == "audio" else "u1"

    @model_validator(mode="after")
    def _patches_tile(self) -> Self:
        if self.height % self.patch or self.width % self.patch:
            raise ValueError(
                f"media.height ({self.height}) and media.width ({self.width}) must be multiples "
                f"of media.patch ({self.patch})"
            )
        if self.has_windows and (self.kind, self.subsampling, self.sample_rate) != (
            "audio",
            2,
            16_000,
        ):
            raise ValueError(
                "media.front_end=whisper needs kind=audio, subsampling=2 and sample_rate=16000"
            )
        return self
