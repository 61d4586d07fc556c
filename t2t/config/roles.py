"""When a key may change. A field of the schema is annotated with a role, or has its section's."""

from enum import Enum


class Role(Enum):
    STRUCTURE = "never"
    """It defines the model or its data, so only a new run may have another value."""
    REGULARIZER = "in a fork or fine-tuning"
    """It belongs to the model, but the weights fit any value."""
    RECIPE = "in a fork"
    """It decides what the run learns."""
    CONTENT = "if the content stays"
    """It names files or a model, which are compared by their content and so may move."""
    ADJUSTABLE = "on resume"
    """It decides how long the run goes on, what is kept of it, or how the model is used."""
    INCIDENTAL = "freely"
    """It changes only how the run is carried out, so the result counts as the same."""

    @property
    def may_change_on_resume(self) -> bool:
        return self in (Role.CONTENT, Role.ADJUSTABLE, Role.INCIDENTAL)

    @property
    def may_change_in_fork(self) -> bool:
        return self != Role.STRUCTURE
