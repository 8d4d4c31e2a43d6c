"""Each version's recorded answers, and copies of those that have an outcome. All servers add to them."""

import time
from collections.abc import Iterator, Sequence
from collections.abc import Set as AbstractSet
from datetime import timedelta
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Connection, Row, Select, Table, delete, func, insert, select

from modelkiln.models.common.names import Reference
from modelkiln.models.common.types import Array
from modelkiln.models.live.answers import BLOCK_BYTES, Answers, Block
from modelkiln.models.store.database import Database
from modelkiln.models.store.tables import answers, outcomes, versions

PAGE_BLOCKS = 32
"""The blocks that one transaction reads, so that none keeps the others waiting long."""
MERGED_BLOCKS = 16


class RecordedAnswers:
    """The tables `answers` and `outcomes`. A `version` here is always a model's name with a number."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, version: Reference, blocks: Sequence[Block]) -> None:
        """Record answers, unless their version has been deleted."""
        with self._database.write() as connection:
            if _exists(connection, version):
                _insert(connection, answers, version, blocks)
                _merge_small_blocks(connection, answers, version)

    def versions_of(self, model: str) -> list[int]:
        """The numbers of the versions that have recorded answers."""
        has_any = select(answers.c.position).filter_by(model=model, number=versions.c.number).exists()
        with self._database.read() as connection:
            return list(connection.scalars(select(versions.c.number).filter_by(model=model).where(has_any)))

    def find(self, version: Reference, ids: AbstractSet[str]) -> Answers | None:
        """The version's latest answer for each of the ids that it has one for."""
        found: list[Answers] = []
        rows_found = 0
        for block in self._scan(version):
            recorded = block.unpacked()
            if ids.isdisjoint(recorded.ids):
                continue
            found.append(recorded.take([row for row, each in enumerate(recorded.ids) if each in ids]))
            rows_found += len(found[-1])
            if rows_found > 3 * len(ids):  # the same ids, answered again and again
                found = [Answers.joined(found).latest()]
                rows_found = len(found[0])
        return Answers.joined(found).latest() if found else None

    def _scan(self, version: Reference) -> Iterator[Block]:
        """Every block. A merge moves rows to a later position, so some may come twice, and none is lost."""
        position = 0
        while True:
            page = _blocks(answers, version).where(answers.c.position > position).limit(PAGE_BLOCKS)
            with self._database.read() as connection:
                rows = connection.execute(page).all()
            if not rows:
                return
            yield from map(_block, rows)
            position = rows[-1].position

    def add_outcomes(self, judged: dict[Reference, Answers]) -> None:
        """Store answers with their outcomes, all or none. Each replaces an earlier outcome of its answer."""
        blocks = {version: each.blocks() for version, each in judged.items()}
        with self._database.write() as connection:
            for version, each in judged.items():
                if _exists(connection, version):
                    _remove_outcomes(connection, version, each)
                    _insert(connection, outcomes, version, blocks[version])
                    _merge_small_blocks(connection, outcomes, version)

    def outcomes(self, version: Reference) -> list[Block]:
        """The version's answers that have an outcome."""
        with self._database.read() as connection:
            return list(map(_block, connection.execute(_blocks(outcomes, version))))

    def outcome_revisions(self, model: str | None = None) -> dict[Reference, tuple[int, int]]:
        """For each version with outcomes, a value that changes whenever they do."""
        key = outcomes.c.model, outcomes.c.number
        query = select(*key, func.max(outcomes.c.position), func.count()).group_by(*key)
        if model:
            query = query.filter_by(model=model)
        with self._database.read() as connection:
            rows = connection.execute(query).all()
        return {Reference(name, number): (last, count) for name, number, last, count in rows}

    def expire(self, age: timedelta) -> None:
        """Delete the answers that are older, with their outcomes."""
        cutoff = time.time() - age.total_seconds()
        for table in answers, outcomes:
            old = select(table).where(table.c.earliest < cutoff).limit(PAGE_BLOCKS)
            while self._any(old.with_only_columns(table.c.position)):
                with self._database.write() as connection:
                    for row in connection.execute(old).all():
                        stored = _block(row).unpacked()
                        version = Reference(row.model, row.number)
                        _keep_only(connection, table, version, row.position, stored, stored.times >= cutoff)

    def _any(self, query: Select[Any]) -> bool:
        with self._database.read() as connection:
            return bool(connection.execute(query).all())


def _exists(connection: Connection, version: Reference) -> bool:
    return bool(connection.scalar(select(versions.c.number).where(_of(versions, version))))


def _of(table: Table, version: Reference) -> ColumnElement[bool]:
    return (table.c.model == version.model) & (table.c.number == version.version)


def _blocks(table: Table, version: Reference) -> Select[Any]:
    return select(table).where(_of(table, version)).order_by(table.c.position)


def _block(row: Row[Any]) -> Block:
    return Block(row.rows, row.earliest, row.latest, row.ids, row.numbers)


def _insert(connection: Connection, table: Table, version: Reference, blocks: Sequence[Block]) -> None:
    key = {"model": version.model, "number": version.version}
    if blocks:
        connection.execute(
            insert(table), [{**key, **block._asdict(), "size": block.size} for block in blocks]
        )


def _merge_small_blocks(connection: Connection, table: Table, version: Reference) -> None:
    """Join the latest small blocks once there are enough. Light traffic would leave one for each call."""
    latest = select(table.c.position, table.c.size).where(_of(table, version))
    latest = latest.order_by(table.c.position.desc()).limit(2 * MERGED_BLOCKS)
    small = [position for position, size in connection.execute(latest) if size < BLOCK_BYTES // 4]
    if len(small) >= MERGED_BLOCKS:
        rows = connection.execute(_blocks(table, version).where(table.c.position.in_(small))).all()
        connection.execute(delete(table).where(table.c.position.in_(small)))
        _insert(connection, table, version, Answers.joined(_block(row).unpacked() for row in rows).blocks())


def _remove_outcomes(connection: Connection, version: Reference, replaced: Answers) -> None:
    """Delete the outcomes of these answers, each of which is known by its id and its time."""
    times = dict(zip(replaced.ids, replaced.times.tolist(), strict=True))
    overlapping = select(outcomes.c.position).where(
        _of(outcomes, version),
        outcomes.c.latest >= float(replaced.times.min()),
        outcomes.c.earliest <= float(replaced.times.max()),
    )
    for position in connection.scalars(overlapping).all():
        stored = _block(connection.execute(select(outcomes).filter_by(position=position)).one()).unpacked()
        kept = np.array([times.get(each, np.nan) for each in stored.ids]) != stored.times
        if not kept.all():
            _keep_only(connection, outcomes, version, position, stored, kept)


def _keep_only(
    connection: Connection, table: Table, version: Reference, position: int, stored: Answers, kept: Array
) -> None:
    """Replace a block with those of its rows for which `kept` is true."""
    connection.execute(delete(table).filter_by(position=position))
    _insert(connection, table, version, stored.take(np.flatnonzero(kept)).blocks())
