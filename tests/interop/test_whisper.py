import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import t2t
from t2t.config import MediaConfig
from t2t.model import Side
from tests.interop.cards import run_card
from tests.support.hub_models import downloaded

soundfile = pytest.importorskip("soundfile")
audio = pytest.importorskip("t2t.tasks.audio")
MEDIA = MediaConfig(kind="audio", front_end="whisper", subsampling=2)


def noise(seconds, seed=0):
    return np.float32(np.random.default_rng(seed).normal(size=int(16_000 * seconds)) / 20)


@pytest.mark.parametrize(("seconds", "bands"), [(0.001, 80), (1.3, 80), (30, 128)])
def test_the_features_are_transformers(seconds, bands):
    extractor = pytest.importorskip("transformers").WhisperFeatureExtractor(feature_size=bands)
    expected = extractor(noise(seconds), sampling_rate=16_000).input_features[0].T
    ours = audio.whisper_log_mel(noise(seconds), MEDIA.model_copy(update={"mel_bins": bands}))
    np.testing.assert_allclose(ours.reshape(-1, bands), expected, atol=1e-4)


@pytest.mark.parametrize("seconds", [29.9, 30.01, 44, 61, 200])
def test_a_long_recording_is_cut_in_its_pauses_and_loses_no_sample(tmp_path, seconds):
    samples = noise(seconds)
    samples[np.arange(len(samples)) % 112_000 < 8000] = 0  # Half a second in every seven.
    soundfile.write(tmp_path / "long.wav", samples, 16_000, "FLOAT")
    with (tmp_path / "long.wav").open("rb") as file:
        stretches = list(audio.split_at_pauses(file, 30))
    np.testing.assert_array_equal(np.concatenate(stretches), samples)
    assert all(5 * 16_000 <= len(each) <= 30 * 16_000 for each in stretches)
    assert not any(each[:100].any() for each in stretches)


def windows_of(path):
    with path.open("rb") as file:
        return audio.read_whisper_windows(file, MEDIA)


def test_a_channel_that_is_inverted_does_not_cancel_the_other(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.stack([noise(1), -noise(1)], axis=1), 16_000, "FLOAT")
    (window,) = windows_of(tmp_path / "a.wav")
    np.testing.assert_allclose(window, audio.whisper_log_mel(noise(1), MEDIA), atol=1e-4)


@pytest.mark.parametrize(("name", "codec"), [("a.m4a", "aac"), ("a.webm", "libopus")])
def test_m4a_and_webm_are_read(tmp_path, name, codec):
    av = pytest.importorskip("av")
    tone = np.float32(np.sin(np.arange(48_000) * 2 * np.pi * 1000 / 48_000) / 4)
    with av.open(tmp_path / name, "w") as container:
        track = container.add_stream(codec, rate=48_000, layout="stereo")
        frame = av.AudioFrame.from_ndarray(np.stack([tone, tone]), "fltp", "stereo")
        frame.rate = 48_000
        container.mux([*track.encode(frame), *track.encode(None)])
    (window,) = windows_of(tmp_path / name)
    expected = audio.whisper_log_mel(tone[::3], MEDIA)
    is_tone = expected[5:45] > expected.max() - 0.2
    np.testing.assert_allclose(window[5:45][is_tone], expected[5:45][is_tone], atol=0.05)


@pytest.fixture(scope="module")
def published():
    return Path(downloaded("openai/whisper-tiny"))


@pytest.fixture(scope="module")
def digits(real_data, tmp_path_factory):
    """One speaker's digits, at Whisper's rate."""
    from scipy.signal import resample_poly

    folder = tmp_path_factory.mktemp("digits")
    with tarfile.open(real_data / "spoken-digits/recordings.tar.gz") as archive:
        for member in archive:
            if member.name.endswith("_jackson_0.wav"):
                samples = resample_poly(soundfile.read(archive.extractfile(member))[0], 2, 1)
                soundfile.write(
                    folder / f"{Path(member.name).name[0]}.wav", samples, 16_000, "FLOAT"
                )
    return [str(path) for path in sorted(folder.iterdir())]


def their_transcripts(folder, paths, **how):
    transformers = pytest.importorskip("transformers")
    processor = transformers.AutoProcessor.from_pretrained(folder)
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(folder)
    batch = processor(
        [soundfile.read(path)[0] for path in paths], sampling_rate=16_000, return_tensors="pt"
    )
    texts = processor.batch_decode(model.generate(**batch, **how), skip_special_tokens=True)
    return [" ".join(text.split()) for text in texts], model, batch


@pytest.mark.slow
@pytest.mark.optimized
def test_whisper_tiny_gives_transformers_logits_and_transcripts_also_after_an_export(
    published, digits, tmp_path
):
    torch, paths = pytest.importorskip("torch"), digits[5:9]
    model = t2t.load(published, source_lang="English")
    expected, peer, batch = their_transcripts(published, paths, language="en")
    assert model.predict(paths) == expected and len(set(expected)) == len(paths)
    assert t2t.load(published).predict(paths) == their_transcripts(published, paths)[0]

    ids = [*model.engine.framing.opening, *model.tokenizer.encode([" Five."])[0]]
    logits = model.module()(Side.of(model.tokenizer.source.encode(paths[:1])), Side.of([ids]))
    theirs = peer(batch["input_features"][:1], labels=torch.tensor([ids])).logits.detach()
    np.testing.assert_allclose(logits, theirs, atol=1e-3)
    exported = t2t.export(model, tmp_path / "out", format="transformers")
    assert their_transcripts(exported, paths)[0] == expected
    recording = f"__import__('soundfile').read({paths[0]!r})[0]"
    heard = run_card(exported, recording, example='numpy.zeros(16_000, "float32")')
    assert expected[0] in heard


@pytest.mark.slow
@pytest.mark.optimized
def test_a_recording_of_several_windows_is_transcribed_to_its_end(published, digits, tmp_path, cli):
    pause = np.zeros(16_000 * 33)
    first, last = digits[1], digits[9]
    long = np.concatenate([soundfile.read(first)[0], pause, pause, soundfile.read(last)[0]])
    soundfile.write(tmp_path / "long.flac", np.stack([long, long], axis=1), 16_000)
    words = cli("predict", published, "--from", "en", stdin=b"long.flac").out.lower()
    assert words.replace("1", "one").replace("9", "nine").replace(".", "").split() == [
        "one",
        "nine",
    ]
    assert "does not translate" in cli("predict", published, "--from", "de", "--to", "en").err
    assert "does not translate" in cli("predict", published, "--to", "en").err
    soundfile.write(tmp_path / "hiss.wav", noise(3) / 1000, 16_000)
    hiss = cli("predict", published, stdin=b"hiss.wav")
    assert hiss.out == "\n" and "is silent" in hiss.err


@pytest.mark.slow
@pytest.mark.optimized
def test_noise_gives_an_empty_line_and_a_bad_recording_loses_no_other(
    published, digits, tmp_path, cli
):
    soundfile.write(tmp_path / "noise.wav", 6 * noise(30), 16_000)
    (tmp_path / "bad.wav").write_text("Not found")
    paths = "\n".join(["bad.wav", digits[1], "noise.wav", "gone.wav", digits[9]]).encode()
    result = cli("predict", published, "--from", "en", "--output", "out.txt", stdin=paths)
    lines = (tmp_path / "out.txt").read_text().splitlines()
    assert list(map(bool, lines)) == [False, True, False, False, True]
    assert result.status == 2 and "noise.wav has no speech" in result.err
    assert "Line 1: bad.wav" in result.err and "Line 4: gone.wav" in result.err


@pytest.mark.slow
@pytest.mark.optimized
def test_a_whisper_is_fine_tuned_in_its_language_and_keeps_it(published, tmp_path, cli):
    transformers = pytest.importorskip("transformers")
    small = {"d_model": 16, "max_source_positions": 50, "max_target_positions": 16}
    for stack in "encoder", "decoder":
        small |= {f"{stack}_layers": 1, f"{stack}_ffn_dim": 16, f"{stack}_attention_heads": 2}
    config = transformers.WhisperConfig(
        **json.loads((published / "config.json").read_text()) | small
    )
    transformers.WhisperForConditionalGeneration(config).save_pretrained(tmp_path / "small")
    for name in "tokenizer.json", "generation_config.json":
        shutil.copy(published / name, tmp_path / "small")
    tones = {"tief": 300, "hoch": 3000}
    for word, hertz in tones.items():
        soundfile.write(
            tmp_path / f"{word}.wav", np.sin(np.arange(8000) * hertz * np.pi / 8000), 16_000
        )
    (tmp_path / "tones.csv").write_text("file,text\n" + "tief.wav,tief\nhoch.wav,hoch\n" * 8)
    (tmp_path / "tones.yaml").write_text(
        "task: transcription\nmedia: {kind: audio}\ndata: {train: tones.csv}\n"
        "train: {steps: 150, warmup_steps: 10, lr_scale: 0.4, batch_tokens: 100, devices: 1, "
        "decay: linear}"
    )
    assert "Name the spoken one" in cli("train", "tones.yaml", "--init", "small").err
    assert cli("train", "tones.yaml", "media.language=German", "--init", "small").status == 0
    model = t2t.load("runs/tones/model")
    assert model.predict(["tief.wav", "hoch.wav"]) == list(tones)
    assert model.tokenizer.pieces[model.engine.framing.opening[0]] == "<|de|>"
