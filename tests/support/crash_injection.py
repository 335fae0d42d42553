"""Script that runs a job in several home directories and kills it with SIGKILL at a seeded crash point.

A crash point precedes each call that accesses the disk or the database. The first two runs are not killed: one loads
the modules, and the other counts the crash points.
"""

import itertools
import os
import random
import signal
import sys
from pathlib import Path

from agentobs import ingest, onboarding
from agentobs.ingest import history, reader
from agentobs.store import ledger, migrate

IO_FUNCTION_NAMES = {
    "execute",
    "executemany",
    "executescript",
    "commit",
    "open",
    "write",
    "fsync",
    "replace",
    "rename",
    "mkdir",
    "chmod",
    "unlink",
    "sendfile",
}


def import_in_small_batches():
    history._ROWS_PER_COMMIT, reader.CHUNK_BYTES = 20, 4000
    ingest.import_history(["claude"])


def create_ledger():
    with ledger.open_ledger().begin_read():
        pass


def upgrade_schema():
    """Migrate the ledger to the `next` revision, which is in `~/migrations`."""
    alembic_config = migrate.build_config()
    alembic_config.set_main_option("script_location", str(Path.home() / "migrations"))
    migrate.build_config, ledger.REVISION = lambda: alembic_config, "next"
    create_ledger()


def run_init():
    onboarding.init(agents=["claude", "codex"])


def run_repair():
    onboarding.repair()


def run_job(job, home_directory, crash_point):
    """Run `job` in a forked process with `home_directory`, and kill it at `crash_point`.

    If `crash_point` is `None`, the job completes and the number of crash points is returned.
    """
    read_fd, write_fd = os.pipe()
    if not (child_pid := os.fork()):
        os.environ["HOME"], point_counter = home_directory, itertools.count()

        def trace_call(frame, event, function):
            is_io_call = (
                event == "c_call" and function.__name__ in IO_FUNCTION_NAMES and not isinstance(function.__self__, str)
            )
            if is_io_call and next(point_counter) == crash_point:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.setprofile(trace_call)
        job()
        sys.setprofile(None)
        os.write(write_fd, str(next(point_counter)).encode())
        os._exit(0)
    os.close(write_fd)
    exit_code = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
    assert exit_code == (0 if crash_point is None else -signal.SIGKILL), exit_code
    return int(os.read(read_fd, 20)) if crash_point is None else None


if __name__ == "__main__":
    job_name, warm_up_directory, baseline_directory, *home_directories = sys.argv[1:]
    os.environ["HOME"] = warm_up_directory
    (job := globals()[job_name])()  # Load the modules now, so that imports add no crash points.
    ledger.close_all_ledgers()
    point_count, rng = run_job(job, baseline_directory, None), random.Random(job_name)
    for run_index, crash_directory in enumerate(home_directories):
        run_job(job, crash_directory, int((run_index + rng.random()) * point_count / len(home_directories)))
