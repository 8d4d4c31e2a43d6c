"""`modelkiln jobs`, and how any command shows a job."""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from modelkiln.service.cli import streams, terminal
from modelkiln.service.cli.options import Limit, ListsByDefault
from modelkiln.service.cli.remote import AsJson, Exit, fail, remote_command

if TYPE_CHECKING:
    from modelkiln.client import Client
    from modelkiln.client.shapes import Job, ResultFormat

JobId = Annotated[str, typer.Argument(help="The job's id.")]
ResultFile = Annotated[Path | None, typer.Option("--output", "-o", help="A .csv or .parquet file to write.")]
SPLITS = ("train", "validation", "test", "baseline")

app = typer.Typer(cls=ListsByDefault, help="List, follow, cancel and delete jobs, and fetch their results.")


@remote_command(app, "list")
def list_jobs(client: "Client", limit: Limit = 20, as_json: AsJson = False) -> None:
    """List the latest jobs."""
    terminal.print_items(
        islice(client.jobs(), limit),
        as_json,
        lambda job: {
            "id": job["id"],
            "status": job["status"],
            "model": _reference(job),
            "algorithm": job["algorithm"],
            "created": terminal.local_time(job["created_at"]),
            "kind": job["kind"],
        },
    )


@remote_command(app)
def show(client: "Client", job: JobId, as_json: AsJson = False) -> None:
    """Show a job as it is now."""
    print_job(client.job(job), as_json)


@remote_command(app)
def watch(client: "Client", job: JobId, as_json: AsJson = False) -> None:
    """Follow a job to its end, as `train` does."""
    follow(client, job, as_json)


@remote_command(app)
def retry(client: "Client", job: JobId, as_json: AsJson = False) -> None:
    """Send a job on a stored dataset again, and follow it."""
    fields = client.job_request(job)
    if "dataset" not in fields:
        raise ValueError(f"The data of job {job} is not stored. Send its file again.")
    send = client.score if client.job(job)["kind"] == "score" else client.train
    follow(client, send(fields.pop("model"), wait=False, **fields)["id"], as_json)


@remote_command(app)
def result(client: "Client", job: JobId, output: ResultFile = None) -> None:
    """Write the answers of a job that scored."""
    write_result(client, job, output)


def write_result(client: "Client", job_id: str, output: Path | None) -> None:
    pieces = client.stream_result(job_id, result_format(output))
    with streams.written(output) as file:
        file.writelines(pieces)


def result_format(output: Path | None) -> "ResultFormat":
    suffix = output.suffix.lower() if output else ""
    if suffix != ".parquet" and suffix in [".json", *streams.OTHER_FORMATS.split()]:
        raise ValueError(f"No {suffix} file can be written. Name one that ends in .csv or .parquet.")
    return "parquet" if suffix == ".parquet" else "csv"


@remote_command(app)
def cancel(client: "Client", job: JobId, as_json: AsJson = False) -> None:
    """Stop a queued or running job. Nothing is published."""
    print_job(client.cancel(job), as_json)


@remote_command(app)
def delete(
    client: "Client",
    job: JobId,
) -> None:
    """Delete a job that has ended. The version that it published stays."""
    client.delete_job(job)


def follow(client: "Client", job_id: str, as_json: bool, *, quiet: bool = False) -> "Job":
    """Show the job's progress, then its outcome, or if `quiet` only its warnings.

    The command ends here unless the job succeeded.
    """
    from modelkiln.client import JobFailed, Unreachable

    try:
        with terminal.progress() as advance:
            for job in client.events(job_id):
                advance(job["progress"]["fraction"], job["progress"]["stage"], _latest_loss(job))
    except (KeyboardInterrupt, Unreachable):
        terminal.note(f"The job goes on: `modelkiln jobs watch {job_id}`, or `jobs cancel` to stop it.")
        raise
    if as_json or (job["status"] == "succeeded" and not quiet):
        print_job(job, as_json)
    else:
        terminal.warn(job["warnings"])
    if job["status"] != "succeeded":
        servers_fault = job["error"] and job["error"]["fault"] == "server"
        faults = job["error"].get("errors") if job["error"] else None
        fail(str(JobFailed(job)), Exit.UNAVAILABLE if servers_fault else Exit.JOB_FAILED, faults)
    return job


def print_job(job: "Job", as_json: bool) -> None:
    if as_json:
        terminal.print_json(job)
        return
    terminal.warn(job["warnings"])
    progress, status = job["progress"], str(job["status"])
    if status == "running":
        status += f" ({progress['stage']}, {progress['fraction']:.0%})"
    elif status == "queued":
        status += f" ({progress['stage']})"
    terminal.say(f"Job {job['id']}: {_reference(job)} by {job['algorithm']}, {status}.")
    if job["error"]:
        terminal.say(job["error"]["detail"])
    if job["rows"] and job["skipped_rows"] is not None:
        terminal.say(f"{job['rows'] - job['skipped_rows']:,} of {job['rows']:,} rows have an answer.")
    print_metrics(job["metrics"])
    if promotion := job["promotion"]:
        terminal.say(f"{'Live' if promotion['promoted'] else 'Held back'}. {promotion['reason']}")
        if not promotion["promoted"]:
            terminal.say(f"To make it live: modelkiln models promote {_reference(job)}")


def print_metrics(metrics: dict[str, Any] | None) -> None:
    terminal.print_scores({split: metrics[split] for split in SPLITS if metrics and metrics.get(split)})


def _reference(job: "Job") -> str:
    return f"{job['model']}:{job['version']}" if job["version"] else job["model"]


def _latest_loss(job: "Job") -> str:
    latest = job["history"][-1] if job["history"] else {}
    losses = ((name, value) for name, value in latest.items() if "loss" in name and value is not None)
    return ", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in losses)
