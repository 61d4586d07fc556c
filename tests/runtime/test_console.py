"""A program that hosts t2t controls its messages through `logging`."""

import logging
from logging.handlers import BufferingHandler

from t2t.runtime.console import muted, notice, warn


def test_a_host_program_can_take_the_messages_or_silence_them(capsys, monkeypatch):
    logger, handler = logging.getLogger("t2t"), BufferingHandler(10)
    monkeypatch.setattr(logger, "handlers", [*logger.handlers, handler])
    notice("100% done")
    with muted(True):
        warn("Only the leader says this.")
    logger.setLevel(logging.WARNING)
    try:
        notice("This is below the level.")
        warn("A checkpoint is damaged.")
    finally:
        logger.setLevel(logging.INFO)
    assert capsys.readouterr().err == "100% done\nWarning: A checkpoint is damaged.\n"
    assert [(record.levelname, record.getMessage()) for record in handler.buffer] == [
        ("INFO", "100% done"),
        ("WARNING", "A checkpoint is damaged."),
    ]
