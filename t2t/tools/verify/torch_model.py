"""The same model from PyTorch's own layers: the peer in timings, and the tests' oracle."""

import math
from typing import Any

import numpy as np
import torch
from torch import nn

from t2t.config import ModelConfig
from t2t.data.sides import Batch

_PARTS = {"self_attention": "self_attn", "cross_attention": "multihead_attn"}


class TorchTransformer(nn.Module):
    """Shared embeddings, sinusoids, and dropout at the paper's sites only."""

    def __init__(self, config: ModelConfig, vocab_size: int) -> None:
        super().__init__()
        self.config = config
        pre_norm = config.norm == "pre"
        settings = {
            "d_model": config.d_model,
            "nhead": config.heads,
            "dim_feedforward": config.d_ff,
            "dropout": config.dropout,
            "layer_norm_eps": config.norm_epsilon,
            "norm_first": pre_norm,
            "batch_first": True,
        }

        def norm() -> nn.Module | None:
            return nn.LayerNorm(config.d_model, config.norm_epsilon) if pre_norm else None

        self.table = nn.Embedding(vocab_size, config.d_model)
        self.dropout = nn.Dropout(config.dropout)
        self.encoder = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(**settings), config.encoder_layers, norm(), False
        )
        self.decoder = nn.TransformerDecoder(
            nn.TransformerDecoderLayer(**settings), config.decoder_layers, norm()
        )
        for layer in [*self.encoder.layers, *self.decoder.layers]:
            layer.dropout = nn.Identity()  # The one after the ReLU.
        for module in self.modules():
            if isinstance(module, nn.MultiheadAttention):
                module.dropout = 0.0

        rates = torch.exp(-math.log(10_000) * torch.arange(0, config.d_model, 2) / config.d_model)
        self.sinusoids = nn.Buffer(torch.zeros(256, config.d_model), persistent=False)
        self.sinusoids[:, 0::2] = torch.sin(torch.outer(torch.arange(256.0), rates))
        self.sinusoids[:, 1::2] = torch.cos(torch.outer(torch.arange(256.0), rates))

    def forward(self, batch: Batch) -> torch.Tensor:
        source, target = batch
        previous = nn.functional.pad(target.values[:, :-1], (1, 0))
        starts = (target.positions == 0).unsqueeze(-1)
        x = self._embed(self.table(source.values), source.positions)
        y = self._embed(self.table(previous).masked_fill(starts, 0), target.positions)
        later = (
            target.values.new_ones(target.values.shape[1], target.values.shape[1]).triu(1).bool()
        )
        memory = self.encoder(x, self._hidden(source, source), is_causal=False)
        hidden = self.decoder(
            y,
            memory,
            self._hidden(target, target, later),
            self._hidden(target, source),
            tgt_is_causal=False,
        )
        return nn.functional.linear(hidden, self.table.weight)

    def loss(self, batch: Batch, smoothing: float) -> torch.Tensor:
        """Summed over the real tokens. PyTorch smooths over all V tokens, the paper over V - 1."""
        logits = self(batch).flatten(0, 1)
        labels = batch.target.values.masked_fill(batch.target.segments == 0, -100).flatten()
        share = smoothing * logits.shape[1] / (logits.shape[1] - 1)
        return nn.functional.cross_entropy(logits, labels, label_smoothing=share, reduction="sum")

    def _embed(self, vectors: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        return self.dropout(vectors * math.sqrt(self.config.d_model) + self.sinusoids[positions])

    def _hidden(self, queries: Any, keys: Any, also: Any = False) -> torch.Tensor:
        """True where attention is forbidden. Padding may look anywhere, so that it stays finite."""
        other_pair = queries.segments.unsqueeze(2) != keys.segments.unsqueeze(1)
        forbidden = (other_pair | also) & (queries.segments != 0).unsqueeze(2)
        return forbidden.repeat_interleave(self.config.heads, dim=0)


def to_torch(batch: Batch, device: str = "cpu") -> Batch:
    def tensor(array: Any) -> torch.Tensor:
        return torch.tensor(np.asarray(array)).long().to(device, non_blocking=True)

    return Batch(*(type(side)(*map(tensor, side)) for side in batch))


def torch_names(ours: dict[str, Any], config: ModelConfig) -> dict[str, torch.Tensor]:
    """Our parameters, or their gradients, as the tensors of a `TorchTransformer`."""
    ours = {name: torch.tensor(np.asarray(tensor)) for name, tensor in ours.items()}
    theirs = {"table.weight": ours["embeddings.target"]}

    def copy(to: str, name: str) -> None:
        is_norm = name.endswith("norm")
        theirs[f"{to}.weight"] = ours[f"{name}.scale"] if is_norm else ours[f"{name}.weight"].T
        theirs[f"{to}.bias"] = ours[f"{name}.bias"]

    for stack, count in ("encoder", config.encoder_layers), ("decoder", config.decoder_layers):
        attentions = list(_PARTS)[: 1 if stack == "encoder" else 2]
        for number in range(count):
            to, layer = f"{stack}.layers.{number}", f"{stack}.{number}"
            for index, part in enumerate([*attentions, "feed_forward"], 1):
                copy(f"{to}.norm{index}", f"{layer}.{part}.norm")
            copy(f"{to}.linear1", f"{layer}.feed_forward.inner")
            copy(f"{to}.linear2", f"{layer}.feed_forward.outer")
            for part in attentions:
                copy(f"{to}.{_PARTS[part]}.out_proj", f"{layer}.{part}.output")
                for kind in "weight", "bias":
                    thirds = [ours[f"{layer}.{part}.{x}.{kind}"] for x in ("query", "key", "value")]
                    theirs[f"{to}.{_PARTS[part]}.in_proj_{kind}"] = torch.cat(thirds, -1).t()
        if config.norm == "pre":
            copy(f"{stack}.norm", f"{stack}.norm")
    return theirs
