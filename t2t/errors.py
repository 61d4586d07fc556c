"""The ways in which a command ends early without being at fault."""


class UserError(Exception):
    """Something that the user can mend. The message says what is wrong, where, and what to do."""


class Stopped(SystemExit):
    """A signal ended the work in good order. The status is the shell's: 128 plus the signal."""


def install_hint(extra: str) -> str:
    return f'In a clone of t2t, run make setup EXTRAS={extra}, or pip install ".[{extra}]".'
