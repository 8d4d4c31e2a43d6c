"""What the client raises. Each error reads as the server worded it."""

from modelkiln.client.shapes import Fault, Job


class ClientError(Exception):
    """The base of the client's errors."""


class Refused(ClientError):
    """The server answered with a problem. `code` is stable, for programs to match on."""

    def __init__(self, detail: str, status: int, code: str, errors: list[Fault]) -> None:
        super().__init__(detail, status, code, errors)
        self.detail, self.status, self.code, self.errors = detail, status, code, errors

    def __str__(self) -> str:
        return self.detail


class Unreachable(ClientError):
    """No answer came, or what answered is not the service."""


class JobFailed(ClientError):
    """The job failed or was cancelled."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.job = job

    def __str__(self) -> str:
        error = self.job["error"]
        return error["detail"] if error else f"Job {self.job['id']} was cancelled."
