"""Settings that a library reads only from the environment, given without changing it for good."""

import contextlib
import os
from collections.abc import Iterator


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
