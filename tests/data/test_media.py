import shutil
import sys

import numpy as np
import pytest
import soundfile
from PIL import Image

from t2t import UserError
from t2t.config import Config, MediaConfig
from t2t.data import corpora, splits
from t2t.data.formats import ReadOptions
from t2t.tasks import audio, media_files
from t2t.tasks.media import score_transcripts
from t2t.tasks.media_files import Features, MediaFormat
from tests import media

PICTURE = np.random.default_rng(0).integers(0, 256, (8, 12), np.uint8)


def read(path, kind, most=100, **settings):
    settings = {"height": 8, "width": 12, "patch": 4, "sample_rate": 8000} | settings
    (features,) = Features.of(MediaConfig(kind=kind, **settings), most).encode([str(path)])
    return features.astype(float)


def test_a_tone_is_loudest_in_the_band_that_the_mel_scale_gives_it():
    settings = MediaConfig(kind="audio", mel_bins=40)
    frames = audio.log_mel(media.tones(["middle"], 16_000, seconds=1), settings)
    low, tone, high = 1127 * np.log1p(np.array([20, 900, 8000]) / 700)
    assert frames.shape == (98, 40)
    assert frames[50].argmax() == round((tone - low) / (high - low) * 41) - 1


@pytest.mark.parametrize(
    "name, rate, channels, gain",
    [("a.flac", 8000, 1, 1), ("a.wav", 44_100, 2, 1), ("a.flac", 22_050, 1, 0.2)],
)
def test_format_rate_channels_and_loudness_hardly_matter(tmp_path, name, rate, channels, gain):
    soundfile.write(tmp_path / "plain.wav", media.tones(["low", "high"]), 8000)
    sound = gain * media.tones(["low", "high"], rate)
    soundfile.write(tmp_path / name, np.stack([0 * sound, sound][-channels:], axis=1), rate)
    plain = read(tmp_path / "plain.wav", "audio")
    assert plain.shape == (6, 4 * 80)
    np.testing.assert_allclose(read(tmp_path / name, "audio"), plain, atol=0.05)


def test_a_click_shorter_than_a_frame_has_one_position(tmp_path):
    soundfile.write(tmp_path / "a.wav", [0.0, 0.5], 8000)
    assert read(tmp_path / "a.wav", "audio").shape == (1, 320)


def test_patches_are_squares_line_by_line(tmp_path):
    Image.fromarray(PICTURE).save(tmp_path / "a.png")
    patches = read(tmp_path / "a.png", "image", colour=False)
    assert len(patches) == 6 and patches[4].tolist() == PICTURE[4:8, 4:8].ravel().tolist()


@pytest.mark.parametrize("form", ["RGB", "RGBA", "P", "16 bits", "rotated", "transparent"])
def test_a_picture_is_read_as_it_is_seen(tmp_path, form):
    picture, exif = Image.fromarray(PICTURE), Image.Exif()
    picture.save(tmp_path / "plain.png")
    if form == "16 bits":
        picture = Image.fromarray(PICTURE.astype(np.uint16) * 257)
    elif form == "rotated":
        picture, exif[0x0112] = Image.fromarray(np.rot90(PICTURE)), 6
    elif form == "transparent":  # Black ink, on nothing.
        picture = Image.fromarray(np.dstack([0 * PICTURE, 255 - PICTURE]))
    else:
        picture = picture.convert(form)
    picture.save(tmp_path / "other.png", exif=exif)
    plain, other = (read(tmp_path / f"{name}.png", "image") for name in ("plain", "other"))
    np.testing.assert_allclose(other, plain, atol=1)


@pytest.mark.parametrize("name, rate, codec", [("a.mp4", 24, "mpeg4"), ("a.mkv", 4, "ffv1")])
def test_video_is_sampled_by_the_clock(tmp_path, name, rate, codec):
    pictures = [np.full((16, 24), 240 * time // rate, np.uint8) for time in range(rate)]
    media.write_video(tmp_path / name, pictures, rate, codec)
    brightness = read(tmp_path / name, "video", patch_frames=1)[::6].mean(axis=1)
    np.testing.assert_allclose(brightness, 240 * (np.arange(8) * rate // 8) // rate, atol=4)


def test_a_video_from_a_turned_phone_is_upright(tmp_path):
    upright = np.zeros((32, 48), np.uint8)
    upright[:16, :16] = 255
    media.write_video(tmp_path / "a.mp4", [upright] * 2)
    media.write_video(tmp_path / "b.mp4", [np.rot90(upright, -1)] * 2, rotation=90)
    np.testing.assert_allclose(*(read(tmp_path / n, "video") for n in ("a.mp4", "b.mp4")), atol=12)


def test_what_is_over_a_limit_is_refused_with_that_limit(tmp_path, monkeypatch):
    soundfile.write(tmp_path / "a.wav", np.zeros(8001), 8000)
    with pytest.raises(UserError, match="a.wav is longer than 1 seconds"):
        read(tmp_path / "a.wav", "audio", most=25)
    media.write_video(tmp_path / "a.mp4", [PICTURE] * 5)
    with pytest.raises(UserError, match="a.mp4 is longer than 0.5 seconds"):
        read(tmp_path / "a.mp4", "video", most=12)
    Image.fromarray(PICTURE).save(tmp_path / "a.png")
    monkeypatch.setattr(media_files, "MAX_PIXELS", 95)
    with pytest.raises(UserError, match="a.png has over 95 pixels"):
        read(tmp_path / "a.png", "image")


@pytest.mark.parametrize("kind", ["audio", "image", "video"])
@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>"])
def test_an_undecodable_file_is_named(tmp_path, kind, content):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(UserError, match=f"a cannot be read as {kind}"):
        read(tmp_path / "a", kind)


def test_without_jiwer_the_error_rates_name_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "jiwer", None)
    with pytest.raises(UserError, match="make setup EXTRAS=media"):
        score_transcripts(["one"], ["one"])


def test_a_missing_library_names_the_command_that_installs_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "t2t.tasks.audio")
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(UserError, match=r'pip install "\.\[media\]"'):
        read("a.wav", "audio")


def test_what_is_held_out_goes_by_content_and_moves_with_the_folder(tmp_path):
    for number in range(60):
        path = tmp_path / "here" / ("rare" if number < 20 else "common") / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.roll(PICTURE, number)).save(path)
    (tmp_path / "here/rare/Thumbs.db").touch()

    def gather(folder):
        data = {"train": str(folder), "valid": "held-out:15"}
        return splits.gather(Config(task="classification", media={"kind": "image"}, data=data).data)

    here = gather(tmp_path / "here")
    there = gather(shutil.move(tmp_path / "here", tmp_path / "there"))
    assert here.digests == there.digests and there.kept == 45
    assert {label for _, label in there.scored["valid"]} == {"rare", "common"}
    assert all("there" in path for path, _ in there.scored["valid"])


@pytest.mark.parametrize(
    "name, holds, column, sizes",
    [("spoken-digits", "audio", "text", [2700, 300]), ("mnist", "image", "label", [8000, 2000])],
)
def test_the_digits_have_their_splits(real_data, monkeypatch, name, holds, column, sizes):
    monkeypatch.setenv("T2T_DATA", str(real_data))
    parts = (
        corpora.locate(
            f"{name}/{own}",
            ReadOptions(("file", column), format=MediaFormat(MediaConfig(kind=holds), 100)),
        )
        for own in ("train", "test")
    )
    pairs = list(map(corpora.read, parts))
    assert list(map(len, pairs)) == sizes
    assert [len({label for _, label in own}) for own in pairs] == [10, 10]
