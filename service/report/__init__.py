"""A version's report. A helper process draws it when it is first asked for, and it is kept in memory."""

import asyncio
from pathlib import Path

from modelkiln.models.store import Store
from modelkiln.models.store.records.registry import Version
from modelkiln.service.processes.pools import ProcessPool

POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
PAGES_KEPT = 16


def _draw(version: Version, onnx: Path, evidence: Path | None) -> str:
    from modelkiln.service.report.page import render  # Matplotlib stays out of the serving process

    return render(version, onnx, evidence)


class Reports:
    def __init__(self, store: Store) -> None:
        self._store, self._drawing = store, asyncio.Lock()
        self._pages: dict[tuple[str, int], str] = {}
        self.lane = ProcessPool(1, niceness=4)

    async def page(self, version: Version) -> str:
        if page := self._pages.get(key := (version.model, version.number)):
            return page
        async with self._drawing:
            if key not in self._pages:
                self._pages[key] = await self._drawn(version)
            if len(self._pages) > PAGES_KEPT:
                del self._pages[next(iter(self._pages))]
            return self._pages[key]

    async def _drawn(self, version: Version) -> str:
        download, evidence = self._store.blobs.download, None
        with self._store.scratch.folder() as folder:
            if version.files.evidence_blob:
                await asyncio.to_thread(
                    download, version.files.evidence_blob, evidence := folder / "evidence"
                )
                await asyncio.to_thread(download, version.files.onnx_blob, folder / "onnx")
            return await self.lane.run(_draw, version, folder / "onnx", evidence)
