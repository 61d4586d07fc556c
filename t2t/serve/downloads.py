"""Translated files, which LibreTranslate's protocol has a client fetch with a second request."""

import asyncio
import secrets

from t2t.serve.protocol import HTTPError

SECONDS = 600
SHUTTING_DOWN = "The server is shutting down. Send the file again soon."
_MOST_BYTES = 200_000_000
_SECONDS_TO_FETCH = 2


class Downloads:
    """Holds each file in memory for some minutes, under a name that nobody can guess."""

    def __init__(self) -> None:
        self._files: dict[str, tuple[str, bytes]] = {}
        self._about_to_be_fetched: set[str] = set()
        self.closed = asyncio.Event()

    def add(self, name: str, text: str) -> str:
        if self.closed.is_set():
            raise HTTPError(503, SHUTTING_DOWN)
        token = secrets.token_urlsafe(24)
        self._files[token] = name, text.encode()
        self._about_to_be_fetched.add(token)
        loop = asyncio.get_running_loop()
        loop.call_later(_SECONDS_TO_FETCH, self._about_to_be_fetched.discard, token)
        loop.call_later(SECONDS, self._files.pop, token, None)
        while sum(len(content) for _, content in self._files.values()) > _MOST_BYTES:
            del self._files[next(iter(self._files))]
        return token

    def get(self, token: str) -> tuple[str, bytes]:
        if token not in self._files:
            raise HTTPError(404, f"There is no such file. One is kept for {SECONDS // 60} minutes.")
        self._about_to_be_fetched.discard(token)
        return self._files[token]

    async def close(self) -> None:
        """Take no more files, and give clients a moment to fetch those that were just added."""
        self.closed.set()
        while self._about_to_be_fetched:
            await asyncio.sleep(0.05)
