"""The transactions that change the registry: new versions, aliases, rollbacks and deletes."""

from sqlalchemy import ColumnElement, Connection, delete, insert, select, update

from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.common.errors import Conflict, NotFound, listing, quote
from modelkiln.models.common.names import LIVE, Reference
from modelkiln.models.jobs.job import Comparison, Promotion
from modelkiln.models.jobs.promotion import decide_promotion
from modelkiln.models.jobs.recipe import Promote
from modelkiln.models.live.trials import Trials, check_trial
from modelkiln.models.store.blobs import Blobs
from modelkiln.models.store.database import Database
from modelkiln.models.store.records.audit import record
from modelkiln.models.store.records.job_endings import delete_jobs_of, scrub_jobs
from modelkiln.models.store.records.registry import (
    Files,
    RegisteredModel,
    Version,
    find_model,
    find_version,
    get_version,
)
from modelkiln.models.store.tables import (
    VERSION_BLOBS,
    aliases,
    jobs,
    models,
    now,
    registry_revision,
    versions,
)


def _bump_revision(connection: Connection) -> None:
    connection.execute(update(registry_revision).values(number=registry_revision.c.number + 1))


def _live_history(connection: Connection, model: str) -> list[int]:
    return list(connection.execute(select(models.c.was_live).where(models.c.name == model)).scalar_one())


def _save_live_history(connection: Connection, model: str, numbers: list[int]) -> None:
    connection.execute(update(models).where(models.c.name == model).values(was_live=numbers))


def _move_alias(connection: Connection, model: str, alias: str, number: int | None) -> None:
    """Point an alias at a version or, with no number, remove it. Either ends its trials."""
    this = (aliases.c.model == model) & (aliases.c.name == alias)
    before = connection.scalar(delete(aliases).where(this).returning(aliases.c.version))
    if number is not None:
        connection.execute(insert(aliases).values(model=model, name=alias, version=number))
    if alias == LIVE and before not in (None, number):
        _save_live_history(connection, model, [*_live_history(connection, model), before])


def _start_trials(connection: Connection, alias: str, current: Version, trials: Trials) -> None:
    """Put versions on trial against the one at which an alias points."""
    model, on_trial = current.model, trials.versions()
    for role, number in on_trial.items():
        tried = get_version(connection, Reference(model, number))
        check_trial(role, number, tried.manifest, current.number, current.manifest)
        record(connection, role, f"{model}:{number}@{alias}")
    share = trials.canary.share if trials.canary else None
    this = update(aliases).filter_by(model=model, name=alias)
    connection.execute(this.values(canary=on_trial.get("canary"), share=share, shadow=trials.shadow))


def _require_at(model: RegisteredModel, alias: str, expected: int | None) -> None:
    """Refuse a change that was decided on when the alias pointed elsewhere."""
    actual = model.aliases.get(alias)
    if expected is not None and actual != expected:
        place = f"version {actual}" if actual else "no version"
        raise Conflict(
            f"{quote(alias)} points at {place} now, and not at version {expected}, so nothing was changed.",
            code="alias_moved",
        )


def _was_live(connection: Connection, found: RegisteredModel) -> list[int]:
    """The versions that were live before, ending with the one to which a rollback goes."""
    earlier = _live_history(connection, found.name)
    while earlier and (earlier[-1] not in found.versions or earlier[-1] == found.aliases.get(LIVE)):
        earlier.pop()
    return earlier


def _rollback_path(connection: Connection, model: str, expected: int | None) -> list[int]:
    """`_was_live`, or the reason why there can be no rollback."""
    found = find_model(connection, model)
    _require_at(found, LIVE, expected)
    earlier = _was_live(connection, found)
    if not earlier:
        purpose = "To choose one, or to end its trials" if LIVE in found.trials else "To choose one"
        raise Conflict(
            f"No other version of {quote(model)} was live before and still exists. {purpose}, "
            f"PUT /models/{model}/aliases/live.",
            code="nothing_to_roll_back",
        )
    return earlier


def add_version(
    connection: Connection,
    model: str,
    manifest: Manifest,
    files: Files,
    promote: Promote,
    comparison: Comparison | None = None,
    job: str | None = None,
) -> tuple[int, Promotion]:
    """Add a model's next version, and move `live` to it if `promote` says so."""
    _bump_revision(connection)
    counting = update(models).where(models.c.name == model).values(last_version=models.c.last_version + 1)
    number = connection.scalar(counting.returning(models.c.last_version))
    if number is None:
        number = 1
        connection.execute(insert(models).values(name=model, last_version=number, was_live=[]))
    live = find_version(connection, Reference(model, LIVE))
    current = (live.number, live.manifest) if live else None
    promotion = decide_promotion(promote, Reference(model, number), manifest, current, comparison)
    if promotion.promoted and live and (ended := find_model(connection, model).trials.get(LIVE)):
        roles = " and ".join(f"version {tried} as the {role}" for role, tried in ended.versions().items())
        promotion.reason += f" This ended the trial of {roles}."
    connection.execute(
        insert(versions).values(
            model=model,
            number=number,
            manifest=manifest,
            promotion=promotion,
            created_at=now(),
            **vars(files),
        )
    )
    record(connection, "publish" if job else "import", f"{model}:{number}", job)
    if promotion.promoted:
        _move_alias(connection, model, LIVE, number)
        record(connection, "promote", f"{model}:{number}", job)
    return number, promotion


def _require_unused(model: RegisteredModel, number: int) -> None:
    if names := [name for name, version in model.aliases.items() if version == number]:
        raise Conflict(
            f"Version {number} is in use as {listing(names)}. Move or delete the alias first.",
            code="version_in_use",
        )
    for alias, trials in model.trials.items():
        if roles := [role for role, tried in trials.versions().items() if tried == number]:
            raise Conflict(
                f"Version {number} is in use as the {' and '.join(roles)} of {quote(alias)}. To end that, "
                f'PUT {{"version": {model.aliases[alias]}}} to /models/{model.name}/aliases/{alias}.',
                code="version_in_use",
            )


def _delete_versions(connection: Connection, which: ColumnElement[bool]) -> list[str]:
    """Delete the matching versions. Return the blobs to delete once the transaction has committed."""
    _bump_revision(connection)
    rows = connection.execute(delete(versions).where(which).returning(*VERSION_BLOBS))
    return [blob for row in rows for blob in row if blob]


class RegistryChanges:
    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._database, self._blobs = database, blobs

    def set_alias(
        self, model: str, alias: str, number: int, trials: Trials | None = None, expected: int | None = None
    ) -> RegisteredModel:
        """Point an alias, if it is at `expected`, at a version, with these trials in place of any it had."""
        with self._database.write() as connection:
            _require_at(find_model(connection, model), alias, expected)
            _bump_revision(connection)
            version = get_version(connection, Reference(model, number))
            _move_alias(connection, model, alias, number)
            if alias == LIVE:
                record(connection, "promote", f"{model}:{number}")
            else:
                record(connection, "set_alias", f"{model}:{number}@{alias}")
            if trials:
                _start_trials(connection, alias, version, trials)
            return find_model(connection, model)

    def remove_alias(self, model: str, alias: str) -> None:
        with self._database.write(from_reserve=True) as connection:
            _bump_revision(connection)
            known = find_model(connection, model).aliases
            if alias not in known:
                detail = f"The model {quote(model)} has no alias {quote(alias)}."
                raise NotFound(f"{detail} It has {listing(known) or 'none'}.", code="unknown_alias")
            _move_alias(connection, model, alias, None)
            record(connection, "delete_alias", f"{model}@{alias}")

    def previous_live(self, model: RegisteredModel) -> int | None:
        """The version to which a rollback would go, if there is one."""
        with self._database.read() as connection:
            return next(reversed(_was_live(connection, model)), None)

    def rollback_target(self, model: str, expected: int | None = None) -> int:
        """The version to which a rollback from `expected`, or from any version, would go now."""
        with self._database.read() as connection:
            return _rollback_path(connection, model, expected)[-1]

    def roll_back(self, model: str, number: int, expected: int | None = None) -> RegisteredModel | None:
        """Move `live` back to `number`, or return None if that is no longer the `rollback_target`.

        Each call goes one step further back, so that a second one never returns to the bad version.
        """
        with self._database.write() as connection:
            earlier = _rollback_path(connection, model, expected)
            if earlier.pop() != number:
                return None
            _bump_revision(connection)
            _move_alias(connection, model, LIVE, number)
            record(connection, "rollback", f"{model}:{number}")
            _save_live_history(connection, model, earlier)
            return find_model(connection, model)

    def delete_version(self, model: str, number: int) -> None:
        """Delete a version, and what its job says about the data."""
        with self._database.write(from_reserve=True) as connection:
            get_version(connection, Reference(model, number))
            _require_unused(find_model(connection, model), number)
            unused = _delete_versions(connection, (versions.c.model == model) & (versions.c.number == number))
            unused += scrub_jobs(connection, (jobs.c.model == model) & (jobs.c.version == number), "version")
            record(connection, "delete_version", f"{model}:{number}")
        self._blobs.delete(*unused)

    def delete(self, model: str) -> None:
        """Delete a model's versions, aliases and jobs. Its own row stays, so that no number is used twice."""
        with self._database.write(from_reserve=True) as connection:
            job_count, unused = delete_jobs_of(connection, model)
            if not job_count:  # a model whose first job has not succeeded has jobs alone
                find_model(connection, model)
            connection.execute(delete(aliases).where(aliases.c.model == model))
            unused += _delete_versions(connection, versions.c.model == model)
            record(connection, "delete_model", model)
        self._blobs.delete(*unused)
