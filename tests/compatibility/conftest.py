import os
import time
from datetime import timedelta

import pytest
from compatibility import release_data


@pytest.fixture
def released_home(home_directory, request):
    """Restore the files of release 0.1.0, with the clock set to one minute after they were written."""
    real_time = time.time()
    with release_data.shift_clock(release_data.RECORDING_TIME + timedelta(minutes=1)), release_data.lock_outbox():
        if url := os.environ.get("AGENTOBS_DATABASE_URL"):
            request.getfixturevalue("postgres_server").shift_clock(url, time.time() - real_time)
        release_data.restore_release()
        yield home_directory
