"""A typed client for the HTTP API. It imports httpx and nothing else that is not Python's own."""

from modelkiln.client import shapes
from modelkiln.client.calls import Client
from modelkiln.client.errors import ClientError, JobFailed, Refused, Unreachable

__all__ = ["Client", "ClientError", "JobFailed", "Refused", "Unreachable", "shapes"]
