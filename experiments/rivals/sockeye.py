"""A config of the paper's recipe, trained by Sockeye on the same token ids."""

import math
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from experiments.rivals import environment
from t2t.config import Config
from t2t.data.sides import Ragged
from t2t.data.splits import gather_for_training
from t2t.data.store import encode_pairs, prepare

_SPECIAL_TOKENS = 4
# The paper's code starts the shared table at a deviation of d_model^-0.5. Sockeye would start it as
# a Glorot-uniform matrix, which is several times smaller.
_EMBEDDINGS = """
import torch
torch.manual_seed({seed})
table = torch.randn({rows}, {d_model}) * {d_model} ** -0.5
names = "embedding_source.embedding", "embedding_target.embedding", "output_layer"
torch.save({{name + ".weight": table for name in names}}, "embeddings.pt")
"""


def train(config: Config, folder: Path) -> None:
    """Train in `folder`, or go on from its last checkpoint."""
    folder.mkdir(parents=True, exist_ok=True)
    model, recipe = config.model, config.train
    target_share, words = _write_corpus(config, folder)
    rows = -(-(words + _SPECIAL_TOKENS) // 8) * 8
    script = _EMBEDDINGS.format(rows=rows, d_model=model.d_model, seed=recipe.seed)
    subprocess.run([environment.python(), "-c", script], cwd=folder, check=True)
    options = {
        "source": "train.source",
        "target": "train.target",
        "validation-source": "valid.source",
        "validation-target": "valid.target",
        "output": "model",
        "params": "embeddings.pt",
        "max-seq-len": config.data.max_length - 1,  # It does not count the end token.
        "num-layers": f"{model.encoder_layers}:{model.decoder_layers}",
        "num-embed": model.d_model,
        "transformer-model-size": model.d_model,
        "transformer-feed-forward-num-hidden": model.d_ff,
        "transformer-attention-heads": model.heads,
        "transformer-preprocess": "",
        "transformer-postprocess": "drn",  # Dropout, the residual sum, and then the norm.
        "transformer-dropout-prepost": model.dropout,
        "transformer-dropout-attention": model.attention_dropout,
        "transformer-dropout-act": model.activation_dropout,
        "batch-size": round(2 * target_share * recipe.batch_tokens),  # It counts only targets.
        "batch-sentences-multiple-of": 1,
        "label-smoothing": recipe.label_smoothing,
        "label-smoothing-impl": "torch",
        "optimizer-betas": f"{recipe.beta1}:{recipe.beta2}",
        "optimizer-eps": recipe.epsilon,
        "learning-rate-scheduler-type": "inv-sqrt-decay",
        "initial-learning-rate": recipe.lr_scale * model.d_model**-0.5,
        "learning-rate-warmup": recipe.warmup_steps,
        "max-updates": recipe.steps,
        "checkpoint-interval": recipe.checkpoint_every,
        "decode-and-evaluate": 0,
        "seed": recipe.seed + 1,
    }
    arguments = [f"--{name}={value}" for name, value in options.items()]
    command = [str(environment.python()), "-m", "sockeye.train", "--use-cpu", "--shared-vocab"]
    subprocess.run([*command, "--allow-missing-params", *arguments], cwd=folder, check=True)


def perplexities(config: Config, folder: Path) -> dict[int, float]:
    """The validation perplexity at each checkpoint's step.

    The figure that its training logs includes the label smoothing, and counts some sentences
    several times, to fill each bucket's last batch.
    """
    references = (folder / "valid.target").read_text().splitlines()
    tokens, curve = sum(len(line.split()) + 1 for line in references), {}
    for file in sorted(folder.glob("model/params.[0-9]*"))[1:]:
        scores = _scores(folder, file)
        if len(scores) != len(references):
            raise RuntimeError(f"Sockeye scored {len(scores)} of {len(references)} pairs.")
        curve[int(file.suffix[1:]) * config.train.checkpoint_every] = math.exp(sum(scores) / tokens)
    return curve


def _scores(folder: Path, parameters: Path) -> list[float]:
    """Each validation pair's negative log-likelihood. Sockeye scores only a folder's best model."""
    with tempfile.TemporaryDirectory() as model:
        for file in (folder / "model").iterdir():
            Path(model, file.name).symlink_to(
                (parameters if file.name == "params.best" else file).absolute()
            )
        command = [str(environment.python()), "-m", "sockeye.score", "--use-cpu"]
        command += [f"--model={model}", "--source=valid.source", "--target=valid.target"]
        command += ["--length-penalty-alpha=0", "--batch-type=sentence", "--batch-size=32"]
        return list(map(float, subprocess.check_output(command, cwd=folder).split()))


def _write_corpus(config: Config, folder: Path) -> tuple[float, int]:
    """Write the ids as words. Returns the targets' share of the tokens, and the distinct words."""
    text = gather_for_training(config.data)
    data = prepare(config.data, text)
    valid = encode_pairs(text.scored["valid"], data.tokenizer, config.data.languages)
    for split, sides in {"train": (data.source, data.target), "valid": valid}.items():
        is_fitting = np.maximum(*(side.lengths() for side in sides)) <= config.data.max_length
        for name, side in zip(("source", "target"), sides, strict=True):
            (folder / f"{split}.{name}").write_text(_lines(side.take(np.flatnonzero(is_fitting))))
    tokens = np.concatenate([data.source.values, data.target.values])
    return len(data.target.values) / len(tokens), int(np.count_nonzero(np.bincount(tokens))) - 1


def _lines(side: Ragged) -> str:
    """One sentence a line, without its end token, which Sockeye adds."""
    sentences = np.split(side.values, side.offsets[1:-1])
    return "".join(" ".join(map(str, ids[:-1].tolist())) + "\n" for ids in sentences)
