import json
import shutil

import jax
import numpy as np
import pytest
from flax import nnx

import t2t
from t2t.config import MediaConfig
from t2t.data.sides import Ragged, lay_out
from t2t.model.variants.media_layers import spec_augment
from t2t.runs import training_log
from t2t.sizing.parameters import count_parameters
from tests import media, toys

SMALL = """
model: {encoder_layers: 1, decoder_layers: 1, d_model: 32, d_ff: 64, heads: 2, norm: pre,
        dropout: 0}
train: {steps: 400, batch_tokens: 200, batching: packed, warmup_steps: 30, lr_scale: 0.3,
        devices: 2, decay: linear, checkpoint_every: 400, average_last: 1}
"""
SPEECH = """
task: transcription
media: {kind: audio, sample_rate: 8000, mel_bins: 16, frequency_mask: 1}
data: {train: train.csv, valid: valid.csv, vocab_size: 300, vocabulary: words, max_length: 20}
decode: {beam: 2}
"""
MOTION = """
task: classification
media: {kind: video, height: 16, width: 16, patch: 8, colour: false}
data: {train: train, max_length: 8}
"""


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speech")
    media.write_recordings(folder / "train.csv", 200, seed=0)
    media.write_recordings(folder / "valid.csv", 20, seed=1)
    (folder / "speech.yaml").write_text(SPEECH + SMALL)
    t2t.train(t2t.load_config(folder / "speech.yaml"), folder / "run")
    return folder


def test_tones_are_transcribed_by_eval_and_by_predict(speech, cli, tmp_path):
    assert toys.metrics(speech / "run")[-1]["valid_wer"] == 0
    model = shutil.copytree(speech / "run/model", tmp_path / "moved")
    scores = json.loads(cli("eval", model, "--test", speech / "valid.csv", "--json").out)
    assert scores == {"wer": 0, "cer": 0, "lines": 20, "task": "transcription", "steps": [400]}
    name, text = (speech / "valid.csv").read_text().splitlines()[1].split(",")
    assert cli("predict", model, stdin=f"\n{speech / name}\r\n".encode()).out == f"\n{text}\n"
    missing = cli("predict", model, stdin=b"\nnowhere.wav\n")
    assert missing.status == 2 and "Line 2: nowhere.wav cannot be read" in missing.err
    assert "does not translate" in cli("translate", model, stdin=b"a\n").err
    assert "it reads audio" in cli("export", model, "--format", "ctranslate2", "--output", "e").err
    counted = json.loads(cli("size", model, "--json").out)["parameters"]
    assert counted == count_parameters(t2t.load(model).metadata.spec())


def test_a_bad_recording_is_listed_and_the_others_are_transcribed(speech, cli, tmp_path):
    name, text = (speech / "valid.csv").read_text().splitlines()[1].split(",")
    paths = ["gone.wav", str(speech / name), "gone.wav", str(speech / name)]
    result = cli("predict", speech / "run", "--output", "out", stdin="\n".join(paths).encode())
    assert (tmp_path / "out").read_text() == f"\n{text}\n" * 2 and result.status == 2
    assert "Line 1: gone.wav" in result.err and "Line 3: gone.wav" in result.err
    with pytest.raises(t2t.UserError, match="2 of 4 files") as raised:
        t2t.load(speech / "run").predict(paths)
    assert raised.value.outputs == ["", text] * 2


@pytest.mark.parametrize("split", ["train", "valid"])
@pytest.mark.parametrize("fault, cause", [("missing", "is missing"), ("cut", "cannot be read")])
def test_a_bad_file_is_named_with_its_line_before_training(
    speech, cli, tmp_path, split, fault, cause
):
    own = shutil.copytree(speech, tmp_path / "own", ignore=shutil.ignore_patterns("run"))
    clip = own / f"clips/{split}  3.wav"
    clip.unlink() if fault == "missing" else clip.write_bytes(clip.read_bytes()[:20])
    result = cli("train", own / "speech.yaml")
    assert result.status == 2 and not (tmp_path / "runs/speech/config.yaml").exists()
    assert f"{split}.csv, line 5" in result.err and f"{clip} {cause}" in result.err


def test_fine_tuning_keeps_the_kind_of_source_and_its_features(speech, config_file, cli):
    init = "--init", speech / "run"
    assert "for transcription of audio" in cli("train", config_file, *init).err
    result = cli("train", speech / "speech.yaml", "media.mel_bins=20", *init)
    assert result.status == 2 and "media.mel_bins is 16 there, and 20 here" in result.err


@pytest.mark.slow
@pytest.mark.optimized
def test_the_direction_of_motion_is_learned_from_video_files(tmp_path):
    random = np.random.default_rng(0)
    for split, count in ("train", 200), ("test", 10):
        for direction in media.DIRECTIONS:
            for number in range(count):
                path = tmp_path / split / direction / f"{number}.mp4"
                media.write_video(path, media.moving_square(direction, random))
    (tmp_path / "motion.yaml").write_text(MOTION + SMALL)
    model = t2t.train(
        t2t.load_config(tmp_path / "motion.yaml", "train.steps=1500"), tmp_path / "run"
    )
    files = sorted(tmp_path.glob("test/*/*.mp4"))
    labels = model.predict(map(str, files))
    assert np.mean([file.parent.name for file in files] == np.array(labels)) >= 0.9


def test_spec_augment_hides_whole_bands_and_frames_of_each_recording_within_its_bounds():
    settings = MediaConfig(
        kind="audio", mel_bins=20, subsampling=2, frequency_mask=3, time_mask=0.1
    )
    ones = Ragged.of([np.ones((n, 40), np.float32) for n in (30, 10) * 50])
    side = lay_out(ones, np.arange(100) // 2, (50, 44))
    hide = jax.jit(lambda x: spec_augment(x, side, settings, nnx.Rngs(0)))
    hidden, bands = np.asarray(hide(side.values)).reshape(50, 88, 20) == 0, []
    for own, frames in (hidden[:, :60], 12), (hidden[:, 60:80], 4):
        in_time, in_band = own.all(axis=2), own.all(axis=1)
        assert (own == in_time[:, :, None] | in_band[:, None]).all()
        assert frames / 2 < in_time.sum(axis=1).max() <= frames
        assert 3 < in_band.sum(axis=1).max() <= 6
        bands.append(in_band)
    assert (bands[0] != bands[1]).any()


def test_the_best_checkpoint_has_the_fewest_errors():
    scores = {1: {"valid_wer": 5, "valid_loss": 2}, 2: {"valid_wer": 9, "valid_loss": 1}}
    assert training_log.best_step(scores) == 1


@pytest.mark.parametrize(
    "setting, cause",
    [
        ("task=translation", "media.kind needs task="),
        ("media.patch=5", "multiples of media.patch"),
        ("data.max_length=9", "16 patches"),
        ("data.clean=[ratio]", "no ratio in data.clean"),
        ("model.next_word=true", "needs task=parsing"),
    ],
)
def test_settings_that_do_not_suit_media_are_refused(setting, cause):
    with pytest.raises(t2t.UserError, match=cause):
        t2t.load_config("mnist", setting)
