"""The pool through which an idle worker pauses DBOS."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from sqlalchemy import create_engine

from modelkiln.training.worker.launch import QueueConnections


@pytest.fixture
def engine(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/queue.sqlite", poolclass=QueueConnections)
    yield engine
    engine.dispose()


@pytest.fixture
def other_thread():
    with ThreadPoolExecutor(1) as pool:
        yield pool
        QueueConnections.resume()


def query(engine):
    with engine.connect() as connection:
        return connection.exec_driver_sql("SELECT 1").scalar()


def test_a_pause_holds_up_every_thread_but_the_one_that_asked_for_it(engine, other_thread):
    assert other_thread.submit(query, engine).result() == 1
    QueueConnections.pause()
    waiting = other_thread.submit(query, engine)
    assert query(engine) == 1
    assert not wait([waiting], 0.1).done
    QueueConnections.resume()
    assert waiting.result(30) == 1


def test_a_thread_that_holds_a_connection_goes_on(engine, other_thread):
    with other_thread.submit(engine.connect).result():
        QueueConnections.pause()
        assert other_thread.submit(query, engine).result(30) == 1
