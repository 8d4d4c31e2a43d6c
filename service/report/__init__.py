"""A version's report. A helper process draws it when it is asked for, and again after new outcomes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from modelkiln.models.common.errors import Invalid
from modelkiln.models.live.answers import is_recordable
from modelkiln.models.live.performance import Performance
from modelkiln.models.store import Store
from modelkiln.models.store.records.registry import Version
from modelkiln.service.processes.pools import ProcessPool
from modelkiln.service.report.held_out import HeldOutRows, read_held_out

POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
PAGES_KEPT = 16


def _render_page(version: Version, onnx: Path, data_file: Path | None, live: Performance | None) -> str:
    from modelkiln.service.report.page import render  # Matplotlib stays out of the serving process

    return render(version, onnx, data_file, live)


class Reports:
    """Draws reports one at a time, and keeps the latest few."""

    def __init__(self, store: Store) -> None:
        self._store, self._drawing = store, asyncio.Lock()
        self._pages: dict[tuple[str, int, str], str] = {}
        self.lane = ProcessPool(1, niceness=4)

    async def page(self, version: Version) -> str:
        live = None
        if is_recordable(version.manifest):
            live = await asyncio.to_thread(self._store.performances.of, version)
        key = version.model, version.number, live.model_dump_json() if live else ""
        if key in self._pages:
            return self._pages[key]
        async with self._drawing:
            if key not in self._pages:
                self._pages[key] = await self._render(version, live)
            if len(self._pages) > PAGES_KEPT:
                del self._pages[next(iter(self._pages))]
            return self._pages[key]

    async def held_out(self, version: Version) -> HeldOutRows:
        manifest = version.manifest
        async with self._drawing, self._files(version) as (onnx, data_file):
            if not (manifest.task == "classification" and manifest.metrics.test and data_file):
                detail = "Only a classifier that was measured on test rows keeps those rows' classes."
                raise Invalid(detail, code="unsupported_operation")
            return await self.lane.run(read_held_out, manifest, onnx, data_file)

    async def _render(self, version: Version, live: Performance | None) -> str:
        async with self._files(version) as (onnx, data_file):
            return await self.lane.run(_render_page, version, onnx, data_file, live)

    @asynccontextmanager
    async def _files(self, version: Version) -> AsyncIterator[tuple[Path, Path | None]]:
        """The version's ONNX file and its kept rows on disk, if it has such rows."""
        download, files = self._store.blobs.download, version.files
        with self._store.scratch.folder() as folder:
            data_file = folder / "data" if files.evidence_blob else None
            if files.evidence_blob:
                await asyncio.to_thread(download, files.evidence_blob, folder / "data")
                await asyncio.to_thread(download, files.onnx_blob, folder / "onnx")
            yield folder / "onnx", data_file
