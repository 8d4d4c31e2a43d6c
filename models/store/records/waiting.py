"""What a queued job waits for. It is worked out when the job is read, so it holds with no worker running."""

from sqlalchemy import Connection, select

from modelkiln.models.jobs.job import UNFINISHED, Job
from modelkiln.models.store.records.workers import read_pulses, start_fault
from modelkiln.models.store.tables import jobs

MOST_NAMED = 5


def needs_cuda(connection: Connection, job_id: str) -> bool:
    recipe = connection.scalar(select(jobs.c.recipe).where(jobs.c.id == job_id))
    return bool(recipe and recipe.get("device") == "cuda")


def explain_waiting(connection: Connection, shown: list[Job]) -> None:
    """Set the `progress.stage` of those that are queued."""
    queued = [job for job in shown if job.status == "queued"]
    if not queued:
        return
    pulses = read_pulses(connection).values()
    working = [pulse for pulse in pulses if pulse.working]
    cuda_is_away = any(pulse.cuda for pulse in pulses) and not any(pulse.cuda for pulse in working)
    unfinished = select(jobs.c.id, jobs.c.model, jobs.c.status).where(jobs.c.status.in_(UNFINISHED))
    rows = connection.execute(unfinished.order_by(jobs.c.position)).all()
    oldest = {row.model: row.id for row in reversed(rows)}
    running = [row.id for row in rows if row.status == "running"]

    for job in queued:
        if fault := start_fault(pulses):
            cause = f"a worker, and none can start. {fault}"
        elif not working:
            cause = "a worker: none is running"
        elif oldest[job.model] != job.id:
            cause = f"the earlier job {oldest[job.model]} of the same model"
        elif cuda_is_away and needs_cuda(connection, job.id):
            cause = "a worker with CUDA to come back"
        elif running:
            others = f" and {len(running) - MOST_NAMED} more" if len(running) > MOST_NAMED else ""
            cause = f"a free place beside the running jobs: {', '.join(running[:MOST_NAMED])}{others}"
        else:
            cause = "a worker to take it"
        job.progress.stage = f"waiting for {cause}"
