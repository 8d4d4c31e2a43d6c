"""Questions between the processes of one `serve --processes N`, over sockets in a private folder."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

import orjson

TIMEOUT_SECONDS = 30


class Siblings:
    """Asks the server's other processes, and answers them with the handlers in `answers`."""

    def __init__(self, folder: Path | None, answers: Mapping[str, Callable[[], Awaitable[Any]]]) -> None:
        self._folder, self._answers, self._name = folder, answers, str(os.getpid())

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        server = self._folder and await asyncio.start_unix_server(self._answer, self._folder / self._name)
        try:
            yield
        finally:
            if server:
                server.close()

    async def ask_all(self, question: str) -> list[Any]:
        """The answers of this process and of every other that is alive."""
        others = [path for path in self._folder.iterdir() if path.name != self._name] if self._folder else []
        own, *theirs = await asyncio.gather(
            self._answers[question](), *(self._ask(path, question) for path in others)
        )
        return [own, *(orjson.loads(answer) for answer in theirs if answer)]

    async def _ask(self, path: Path, question: str) -> bytes:
        with contextlib.suppress(OSError):
            async with asyncio.timeout(TIMEOUT_SECONDS):
                reader, writer = await asyncio.open_unix_connection(path)
                with contextlib.closing(writer):
                    writer.write(f"{question}\n".encode())
                    return await reader.read()
        return b""

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer):
            question = (await reader.readline()).decode().strip()
            writer.write(orjson.dumps(await self._answers[question]()))
