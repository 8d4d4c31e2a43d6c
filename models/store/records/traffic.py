"""Each version's window of recent traffic, which all servers add to."""

from datetime import timedelta
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row, delete, insert, select

from modelkiln.models.artifact.drift_profile import EVENTS
from modelkiln.models.common.names import Reference
from modelkiln.models.monitoring.drift_test import Drift, detect_drift
from modelkiln.models.monitoring.drift_window import Slice, latest
from modelkiln.models.store.database import Database
from modelkiln.models.store.records.registry import Version, get_version
from modelkiln.models.store.tables import now, traffic, versions


class Traffic:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, version: Version, slices: list[Slice]) -> None:
        key, manifest = {"model": version.model, "number": version.number}, version.manifest
        assert manifest.profile is not None
        with self._database.write() as connection:
            if not connection.scalar(select(versions.c.number).filter_by(**key)):
                return
            if stored := connection.execute(delete(traffic).filter_by(**key).returning(traffic)).first():
                slices = [*_window(stored), *slices]
            window = latest(slices)
            drift = detect_drift(manifest.signature, manifest.profile, window)
            connection.execute(
                insert(traffic).values(
                    slices=[(each.time, each.rows) for each in window],
                    counts=np.array([each.counts for each in window], np.uint8).tobytes(),
                    drift=drift,
                    last_seen=drift.last_seen,
                    **key,
                )
            )

    def drift(self, model: str, number: int) -> Drift | None:
        with self._database.read() as connection:
            stored = connection.execute(select(traffic).filter_by(model=model, number=number)).first()
            return _stored_drift(connection, stored) if stored else None

    def window(self, model: str, number: int) -> list[Slice]:
        with self._database.read() as connection:
            stored = connection.execute(select(traffic).filter_by(model=model, number=number)).first()
        return _window(stored) if stored else []

    def active(self, within: timedelta) -> dict[tuple[str, int], Drift]:
        query = select(traffic).where(traffic.c.last_seen > now() - within)
        with self._database.read() as connection:
            rows = connection.execute(query).all()
            return {(row.model, row.number): _stored_drift(connection, row) for row in rows}


def _window(stored: Row[Any]) -> list[Slice]:
    counts = np.frombuffer(stored.counts, np.uint8).reshape(len(stored.slices), -1, EVENTS)
    return list(map(Slice, *zip(*stored.slices, strict=True), counts))


def _stored_drift(connection: Connection, stored: Row[Any]) -> Drift:
    if "enough_rows" in stored.drift:
        return Drift(**stored.drift)
    # An older store's verdict took later dates for drift, so it is made again from the counts.
    manifest = get_version(connection, Reference(stored.model, stored.number)).manifest
    assert manifest.profile is not None
    return detect_drift(manifest.signature, manifest.profile, _window(stored))
