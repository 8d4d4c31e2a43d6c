"""The programs that the command line starts as processes, since it never imports this package."""

import logging
import os
import signal
import sys
from pathlib import Path

from modelkiln.models.common.errors import KilnError
from modelkiln.models.common.loading import loading_for_good
from modelkiln.models.common.logs import configure_logging
from modelkiln.models.common.watchdog import on_parent_exit, tell_supervisor

# Of the worker and its fits. Serving comes first, and yet a fit keeps 29% of a core that it shares with a
# busy process of normal priority: Linux weighs the two as 423 to 1,024. At 19 it would keep 1.4%.
WORKER_NICENESS = 4


def main(program: str, *arguments: str) -> None:
    """Run `demo-data`, `convert` or `worker`, and import only what that one needs."""
    if program == "demo-data":
        from modelkiln.training.demo_data import write_demo_files

        write_demo_files(Path(*arguments))
        return
    if program == "convert":
        from modelkiln.training.conversion.checked import convert_and_report

        convert_and_report(*arguments)
        return
    supervised = "--with-parent" in arguments
    if supervised:
        on_parent_exit(lambda: os.kill(os.getpid(), signal.SIGTERM))
    os.nice(WORKER_NICENESS)
    from modelkiln.training.worker.forking import start_fork_server

    start_fork_server()  # first, since its imports take the longest
    with loading_for_good():
        from modelkiln.models.common.outage import Outage
        from modelkiln.models.common.settings import Settings
        from modelkiln.models.store import report_dead_worker

    settings = Settings()
    configure_logging(settings.log_level)
    try:
        with loading_for_good():
            from modelkiln.training.worker.main import run_worker
    except Exception as error:
        cause = f"Its libraries cannot be imported: {error}."
        if supervised:
            tell_supervisor(cause)
        else:
            logging.getLogger("modelkiln").error("The worker cannot start.", extra={"cause": cause})
            report_dead_worker(settings, cause)
        os._exit(1)
    try:
        run_worker(settings, supervised=supervised)
    except (KilnError, Outage) as error:
        logging.getLogger("modelkiln").error(error.detail, extra={"cause": getattr(error, "cause", None)})
    except Exception:  # Python's own report would show the message, which may hold a connection string
        logging.getLogger("modelkiln").exception("The worker could not start.")
    os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
