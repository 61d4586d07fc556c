"""The limits on a media file's size."""

MOST_PIXELS = 80_000_000  # Of a picture as it is saved, or of a frame.


class OverLimit(Exception):
    """A media file exceeds a limit. The message is written to follow the file's name."""


def too_long(seconds: float) -> OverLimit:
    return OverLimit(
        f"is longer than {seconds:g} seconds, which is the most that data.max_length allows.\n"
        "Cut it, or train with a higher limit"
    )


def check_pixels(width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise too_large()


def too_large() -> OverLimit:
    return OverLimit(f"has over {MOST_PIXELS:,} pixels, which is the limit.\nScale it down")
