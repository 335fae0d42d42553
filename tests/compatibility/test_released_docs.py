"""The Python examples in the documentation of release 0.1.0 still run."""

import re
import subprocess
import sys

import pytest
from compatibility.release_data import RELEASE_DIRECTORY

EXAMPLES_TEXT = (RELEASE_DIRECTORY / "documentation_examples.txt").read_text()
SCRIPTS_BY_PAGE = dict(re.findall(r"^### (\S+)\n(.*?)(?=^### |\Z)", EXAMPLES_TEXT, re.MULTILINE | re.DOTALL))


@pytest.mark.parametrize("page", SCRIPTS_BY_PAGE)
def test_released_examples_run(page, home_directory):
    (script_path := home_directory / "page.py").write_text(SCRIPTS_BY_PAGE[page])
    result = subprocess.run([sys.executable, script_path], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
