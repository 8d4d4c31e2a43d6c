import math
import multiprocessing
import signal
import time

import pytest

from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.watchdog import Limit, watch


def watched(sleep, memory=math.inf, seconds=math.inf, **options):
    """The code of the error that ended a sleeping child, and the child's exit status."""
    child, code = multiprocessing.get_context("spawn").Process(target=time.sleep, args=(sleep,)), None
    child.start()
    memory, seconds = Limit(memory, Invalid("", code="memory")), Limit(seconds, Invalid("", code="time"))
    try:
        watch(child, memory=memory, seconds=seconds, interval=0.01, **options)
    except Invalid as error:
        code = error.code
    child.join()
    return code, child.exitcode


def refuse(process):
    raise Invalid("", code="other")


def test_a_child_within_its_limits_ends_by_itself():
    assert watched(0) == (None, 0)


@pytest.mark.parametrize(
    ("code", "options"),
    [("memory", {"memory": 1}), ("time", {"seconds": 0}), ("other", {"also_check": refuse})],
)
def test_a_child_is_killed_with_the_error_of_its_limit(code, options):
    assert watched(600, **options) == (code, -signal.SIGKILL)
