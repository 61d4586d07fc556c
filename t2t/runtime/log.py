"""The logger "t2t". `import t2t` sets it up, so that a program can reconfigure it at once."""

import logging


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from t2t.runtime.console import print_above_progress  # Rich is slow to import.

        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print_above_progress(prefix + self.format(record))


def set_up() -> None:
    logger = logging.getLogger("t2t")
    logger.setLevel(logger.level or logging.INFO)
    logger.addHandler(_ConsoleHandler())
    logger.propagate = False  # Orbax's handler on the root logger would repeat each line.
