import json

import pytest

from agentobs.pricing import pricing_path


@pytest.fixture
def write_prices():
    """Return a function that writes pricing.json from a JSON value or from raw bytes."""

    def write_file(value):
        path = pricing_path()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(value if isinstance(value, bytes) else json.dumps(value).encode())
        return path

    return write_file
