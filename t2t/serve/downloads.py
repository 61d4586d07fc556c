"""Translated files, which LibreTranslate's protocol has a client fetch with a second request."""

import asyncio
import secrets

from t2t.serve.protocol import HTTPError

SECONDS = 600
_MOST_BYTES = 200_000_000


class Downloads:
    """Holds each file in memory for some minutes, under a name that nobody can guess."""

    def __init__(self) -> None:
        self._files: dict[str, tuple[str, bytes]] = {}

    def add(self, name: str, text: str) -> str:
        token = secrets.token_urlsafe(24)
        self._files[token] = name, text.encode()
        asyncio.get_running_loop().call_later(SECONDS, self._files.pop, token, None)
        while sum(len(content) for _, content in self._files.values()) > _MOST_BYTES:
            del self._files[next(iter(self._files))]
        return token

    def get(self, token: str) -> tuple[str, bytes]:
        if token not in self._files:
            raise HTTPError(404, f"There is no such file. One is kept for {SECONDS // 60} minutes.")
        return self._files[token]
