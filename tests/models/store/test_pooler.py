"""PostgreSQL behind PgBouncer in transaction mode, where clients take turns on the same sessions."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from support.backends import PgBouncer
from support.service import LINE, Service, Worker, ok, reach


def test_a_server_and_two_workers_leave_nothing_in_the_sessions_that_they_share(postgres, tmp_path):
    with PgBouncer(postgres) as pooler, contextlib.ExitStack() as stack:
        shared = {"database_url": pooler.url, "threads": 1}
        service = Service(tmp_path, "--no-worker", **shared)
        workers = [Worker(tmp_path, **shared) for _ in range(2)]
        for number, worker in enumerate(workers):
            worker.log = tmp_path / f"worker-{number}.log"
        for program in service, *workers:
            program.launch()
            stack.push(program)
        for program in service, *workers:
            program.await_ready()

        jobs = [ok(service.submit(wait=0, **LINE), 202) for _ in range(3)]
        with ThreadPoolExecutor(6) as pool:
            asked = jobs * 20
            answers = pool.map(lambda job: service.get(f"/jobs/{job['id']}")["model"], asked)
            assert list(answers) == [job["model"] for job in asked]
        for job in jobs:
            assert service.predict(reach(service, job, "succeeded"), [[4]]) == pytest.approx([8])
        for program in service, *workers:
            assert [line for line in program.lines() if line["level"] != "info"] == []

        stack.close()
        for _ in range(4):  # open transactions hold one session each, so these see all of them
            session = stack.enter_context(psycopg.connect(pooler.url))
            assert session.execute("SELECT name FROM pg_prepared_statements").fetchall() == []
            assert session.execute("SHOW idle_in_transaction_session_timeout").fetchall() == [("0",)]
