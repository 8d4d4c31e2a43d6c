"""The batcher's rules that no trained model shows on demand: failures within a run, and slow runs."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from modelkiln.models.inference.scorer import Cost
from modelkiln.service.inference.batching import MAX_JOINED_ROWS, Batcher, Threads

QUICK, SLOW = Cost(1e-5, 1e-6), Cost(0.01, 0.001)


class Doubler:
    """Fails on a negative number."""

    def __init__(self):
        self.runs, self.threads = [], set()

    def run(self, works):
        self.runs.append(len(works))
        self.threads.add(threading.current_thread())
        if any(min(values) < 0 for values in works):
            raise ValueError
        return [[2 * value for value in values] for values in works]


def play(cost, *turns, give_up=None):
    """Each turn's requests arrive together. Gives the scorer, and the last turn's answers."""
    scorer = Doubler()

    async def ask(batcher, values):
        return await batcher.submit(values, len(values))

    async def main():
        batcher = Batcher(scorer.run, cost, Threads(pool, pool), lambda _: None)
        for turn in turns:
            tasks = [asyncio.create_task(ask(batcher, values)) for values in turn]
            await asyncio.sleep(0)
            if give_up is not None:
                tasks[give_up].cancel()
            answers = await asyncio.gather(*tasks, return_exceptions=True)
        return [answer if isinstance(answer, list) else type(answer) for answer in answers]

    with ThreadPoolExecutor(1) as pool:
        return scorer, asyncio.run(main())


@pytest.mark.parametrize("cost", [QUICK, SLOW])
def test_a_request_that_fails_in_the_run_fails_alone(cost):
    assert play(cost, [[1], [2, 3], [-1], [4]])[1] == [[2], [4, 6], ValueError, [8]]


@pytest.mark.parametrize("cost", [QUICK, SLOW])
def test_a_request_that_is_given_up_harms_no_other(cost):
    assert play(cost, [[1], [2], [3]], give_up=1)[1] == [[2], asyncio.CancelledError, [6]]


def test_batches_follow_the_traffic():
    one, five = [[1]], [[1]] * 5
    assert play(QUICK, one, five, five, one, one, five)[0].runs == [1, 1, 4, 5, 1, 1, 1, 4]


def test_large_requests_are_not_joined():
    rows = [1] * MAX_JOINED_ROWS
    assert play(QUICK, [rows, rows * 2, rows, [1], [1]])[0].runs == [1, 1, 1, 2]


def test_slow_work_runs_off_the_event_loop():
    loop_thread = threading.current_thread()
    assert play(QUICK, [[1], [1]])[0].threads == {loop_thread}
    assert loop_thread not in play(QUICK, [[1] * 100_000])[0].threads
    scorer, _ = play(SLOW, [[1]], [[1]] * 5)
    assert (scorer.runs, loop_thread in scorer.threads) == ([1, 5], False)
