"""HTTP to one service: keys, problems as errors, retries, paging and event streams."""

import contextlib
import json
import re
import time
from collections.abc import Iterator
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import httpx

from modelkiln.client.errors import ClientError, Refused, Unreachable

CONNECT_SECONDS, RECONNECT_SECONDS, SHORTEST_PAUSE = 10, 0.5, 0.1
BUSY, GATEWAY = (429, 503), (502, 503, 504)
LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


def path(*parts: str | int) -> str:
    """Join a URL's path. A part such as `..` or `a/versions/1` would change the route, and is refused."""
    for part in parts:
        if not re.fullmatch(r"\w[\w.-]*", str(part), re.ASCII):
            raise ValueError(
                f"{part!r} is not a name or an id. Names have letters, digits, '.', '_' and '-'."
            )
    return "/" + "/".join(map(str, parts))


class Connection:
    def __init__(self, url: str, key: str | None, timeout: float | None, patience: float) -> None:
        try:
            address = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host or (address.port or 0) >= 2**16:
            raise ValueError(f"{url!r} is not the service's address. Write it as http://localhost:8000.")
        if key and not re.fullmatch(r"[!-~]+", key.strip()):
            raise ValueError("The key holds characters that no key has. Copy it again.")
        self.url = str(address.copy_with(username=None, password=None)).rstrip("/")
        self._patience, self._reached = patience, False
        self._http = httpx.Client(
            base_url=address,
            headers={"Authorization": f"Bearer {key.strip()}"} if key else None,
            timeout=httpx.Timeout(timeout, connect=CONNECT_SECONDS),
            mounts={f"all://{host}": None for host in LOOPBACK},  # a proxy's loopback is not ours
        )

    def close(self) -> None:
        self._http.close()

    def send(
        self, method: str, route: str, *, repeatable: bool = False, stream: bool = False, **request: Any
    ) -> httpx.Response:
        """Send a request, and retry while the server is busy.

        One whose answer was lost is sent again only if that does no harm, and only to a server that has
        answered before: a wrong address fails at once, and a restart is waited for.
        """
        repeatable = self._reached and (repeatable or method in ("GET", "PUT"))
        deadline = None
        while True:
            failure: ClientError
            try:
                reply = self._http.send(self._http.build_request(method, route, **request), stream=stream)
                if reply.is_success:
                    self._reached = True
                    return reply
                reply.read()
                failure, pause = self._refusal(reply), _retry_after(reply)
                if pause is None and repeatable and reply.status_code in GATEWAY:
                    pause = RECONNECT_SECONDS
            except httpx.RequestError as error:
                failure = self._no_answer(error)
                pause = RECONNECT_SECONDS if repeatable and not isinstance(error, httpx.ReadTimeout) else None
            deadline = deadline or time.monotonic() + self._patience
            if pause is None or time.monotonic() + pause > deadline:
                raise failure
            time.sleep(pause)

    def json(self, method: str, route: str, **request: Any) -> Any:
        return self.parsed(self.send(method, route, **request))

    def parsed(self, reply: httpx.Response) -> Any:
        with contextlib.suppress(ValueError):
            answer = reply.json()
            if isinstance(answer, dict):
                return answer
        raise self._not_modelkiln(reply)

    def items(self, route: str, page_size: int) -> Iterator[Any]:
        query: dict[str, Any] = {"limit": page_size}
        while True:
            page = self.json("GET", route, params=query)
            yield from page["items"]
            if not page["next"]:
                return
            query["cursor"] = page["next"]

    def download(self, route: str, accept: str) -> Iterator[bytes]:
        """An answer's body as it arrives. One that breaks off raises `Unreachable`."""
        with contextlib.closing(self.send("GET", route, stream=True, headers={"Accept": accept})) as reply:
            try:
                yield from reply.iter_bytes()
            except httpx.RequestError as error:
                raise self._no_answer(error) from None

    def events(self, route: str, name: str, after: str | None) -> Iterator[tuple[str | None, Any]]:
        """The ids and data of the events of one name, until the stream ends or breaks."""
        reply = self.send("GET", route, stream=True, headers={"Last-Event-ID": after} if after else None)
        try:
            if not reply.headers.get("content-type", "").startswith("text/event-stream"):
                raise self._not_modelkiln(reply)
            # Not `iter_lines`, which also ends a line at U+2028 and others that JSON text may hold.
            pending, fields = b"", dict[bytes, list[bytes]]()
            for chunk in reply.iter_bytes():
                *lines, pending = (pending + chunk).split(b"\n")
                for line in (line.removesuffix(b"\r") for line in lines):
                    if line:
                        field, _, value = line.partition(b":")
                        fields.setdefault(field, []).append(value.removeprefix(b" "))
                        continue
                    after = fields[b"id"][-1].decode() if b"id" in fields else after
                    if fields.get(b"event") == [name.encode()] and b"data" in fields:
                        yield after, json.loads(b"\n".join(fields[b"data"]))
                    fields = {}
        except httpx.RequestError:
            return
        finally:
            reply.close()

    def _refusal(self, reply: httpx.Response) -> ClientError:
        try:
            problem = reply.json()
            return Refused(problem["detail"], reply.status_code, problem["code"], problem.get("errors", []))
        except (ValueError, LookupError, TypeError):
            if reply.status_code == httpx.codes.REQUEST_ENTITY_TOO_LARGE:
                detail = "The request is too large for a proxy before the service."
                return Refused(detail, reply.status_code, "too_large", [])
            return self._not_modelkiln(reply)

    def _not_modelkiln(self, reply: httpx.Response) -> Unreachable:
        moved = f" It points to {reply.headers['location']}." if reply.has_redirect_location else ""
        return Unreachable(
            f"{self.url} answered {reply.status_code} {reply.reason_phrase}, but not as modelkiln does."
            f"{moved} Check the address, and any proxy before it."
        )

    def _no_answer(self, error: httpx.RequestError) -> Unreachable:
        return Unreachable(
            f"No answer from {self.url} ({str(error).rstrip('.') or type(error).__name__}). "
            "Start the service with `modelkiln serve`, or give its address in MODELKILN_URL."
        )


def _retry_after(reply: httpx.Response) -> float | None:
    """The pause that a busy server asks for. `Retry-After` is a number of seconds, or a date."""
    asked = reply.headers.get("retry-after", "").strip() if reply.status_code in BUSY else ""
    if asked.isdecimal():
        return max(int(asked), SHORTEST_PAUSE)
    moment = parsedate_tz(asked)
    return max(mktime_tz(moment) - time.time(), SHORTEST_PAUSE) if moment else None
