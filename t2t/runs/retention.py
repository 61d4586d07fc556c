"""Which checkpoints a run keeps, and how much disk they need."""

from collections.abc import Mapping

from t2t.config import TrainConfig
from t2t.runs import best
from t2t.runs.checkpoints import Checkpoints

_NEWEST = 2  # The newest checkpoints keep Adam's state, which is twice the size of the model.
# So does the first checkpoint of each of the last two intervals, to fork from after divergence.
_STRETCH, _STRETCHES = 10, 2


def retention_policy(
    scheduled: Mapping[int, bool], train: TrainConfig
) -> tuple[set[int], set[int]]:
    """The steps to keep with their optimizer state, and those to keep only for averaging.

    `scheduled` has each checkpoint's step, and is False for one that an interruption saved.
    """
    steps = sorted(scheduled)
    regular = [step for step in steps if scheduled[step]]
    firsts = {step // (_STRETCH * train.checkpoint_every): step for step in reversed(regular)}
    resumable = {*steps[-_NEWEST:], *sorted(firsts.values())[-_STRETCHES:]}
    return resumable, set(regular[-train.average_last :]) - resumable


def delete_old_checkpoints(checkpoints: Checkpoints, train: TrainConfig, good_step: int) -> None:
    manifests = checkpoints.manifests()
    resumable, parameters_only = retention_policy(
        {step: manifest["scheduled"] for step, manifest in manifests.items()}, train
    )
    good = [
        s
        for s, manifest in manifests.items()
        if s <= good_step and "optimizer" in manifest["items"]
    ]
    resumable |= set(good[-1:])
    parameters_only -= resumable
    if train.keep == "best":
        scores = best.scores_in(checkpoints)
        parameters_only |= {best.best_step(scores), best.lowest_loss_step(scores)} - resumable
    recent = checkpoints.last(max(train.average_last, _NEWEST), train.steps)
    for step, manifest in manifests.items():
        if step not in resumable | parameters_only:
            checkpoints.remove(step)
        elif step in parameters_only and "optimizer" in manifest["items"]:
            checkpoints.drop_optimizer_state(step)
        elif step < min(recent, default=0) and not manifest.get("for_forks"):
            checkpoints.keep_for_forks(step)


def disk_needed(parameter_count: int, train: TrainConfig) -> int:
    """The run's peak disk use in bytes: just after a save, plus room for the finished model."""
    saves = -(-train.steps // train.checkpoint_every)
    # The newest may come from interruptions. Add one that is being written, and the last good one.
    resumable = min(saves + _NEWEST, _NEWEST + 2 + _STRETCHES)
    parameters_only = min(saves, train.average_last) - 1 + 2 * (train.keep == "best")
    return 4 * parameter_count * (3 * resumable + parameters_only + 1)
