"""Reading settings from the environment, and giving them to a library that reads them there."""

import contextlib
import os
from collections.abc import Iterator

from t2t.errors import UserError


@contextlib.contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Set these variables inside the block, so that the program that hosts t2t keeps its own."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def environment_defaults(**variables: str) -> contextlib.AbstractContextManager[None]:
    """Like `environment`, but a variable that the user has set stays as it is."""
    return environment(**{name: x for name, x in variables.items() if name not in os.environ})


def seconds_from(name: str, default: int) -> int:
    text = os.environ.get(name) or str(default)
    if not text.isdecimal() or not int(text):
        raise UserError(f"{name} is {text!r}, and should be a whole number of seconds.")
    return int(text)
