import jax
import numpy as np
import pytest

from t2t.config.spec import ModelSpec
from t2t.data.sides import Batch, Ragged, lay_out
from t2t.training.objectives import paper_objective
from tests import toys

pytest.importorskip("torch", reason="needs the peer PyTorch")
from t2t.model.weights import build_model
from t2t.tools.verify.pytorch import TorchTransformer, to_torch, torch_names


@pytest.mark.parametrize("norm", ["post", "pre"])
def test_logits_loss_and_gradients_equal_pytorchs(norm):
    config = toys.model_config(norm=norm)
    model_spec = ModelSpec(config, toys.VOCABULARY)
    parameters = toys.jittered(model_spec)
    rows = np.array([0, 1, 1, 2])  # One row is packed, and all are padded.
    sides = toys.sentences([5, 2, 4, 7]), toys.sentences([3, 6, 1, 4], seed=1)
    batch = Batch(*(lay_out(Ragged.of(side), rows, (3, 9)) for side in sides))

    def mean_loss(parameters):
        model = build_model(model_spec, parameters)
        sums, count = paper_objective(smoothing=0.1)(model, batch, None)
        return sums["loss"] / count, model(*batch)

    with jax.default_matmul_precision("highest"):
        (loss, logits), gradients = jax.jit(jax.value_and_grad(mean_loss, has_aux=True))(parameters)

    peer = TorchTransformer(config, toys.VOCABULARY).eval()
    peer.load_state_dict(torch_names(parameters, config))
    peer_loss = peer.loss(to_torch(batch), smoothing=0.1) / 14
    peer_loss.backward()
    real = batch.target.segments > 0
    peer_logits = peer(to_torch(batch)).detach().numpy()
    errors = {"logits": abs(logits - peer_logits)[real].max(), "loss": abs(loss - peer_loss.item())}
    ours = torch_names(gradients, config)
    errors["gradients"] = max((ours[n] - p.grad).abs().max() for n, p in peer.named_parameters())
    print({name: float(error) for name, error in errors.items()})
    assert max(map(float, errors.values())) < 1e-4
    assert min(ours[name].abs().max() for name in ours) > 1e-3  # So that 1e-4 means something.
