"""The documentation's examples run, its links resolve and its generated pages are current.

Mark a Python block that needs an API key or a server as `python notest`.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import api_reference, cli_reference

PROJECT_ROOT = Path(__file__).parents[1]
PAGE_PATHS = [*sorted(PROJECT_ROOT.glob("*.md")), *sorted((PROJECT_ROOT / "docs").rglob("*.md"))]
PYTHON_BLOCK_PATTERN = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def extract_python_blocks(page_path):
    return PYTHON_BLOCK_PATTERN.findall(page_path.read_text(encoding="utf-8"))


def extract_anchors(page_path):
    """Return the anchor that GitHub generates for each heading in the file at `page_path`."""
    headings = re.findall(r"^#+ (.*)", page_path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page_path", list(filter(extract_python_blocks, PAGE_PATHS)), ids=lambda path: path.name)
def test_python_examples_run(page_path, home_directory):
    (script_path := home_directory / "page.py").write_text("\n".join(extract_python_blocks(page_path)))
    result = subprocess.run([sys.executable, script_path], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_relative_links_and_anchors_resolve():
    broken_links = []
    for page_path in PAGE_PATHS:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page_path.read_text(encoding="utf-8")):
            target_path = page_path.parent / (target or page_path.name)
            if not target_path.exists() or (anchor and anchor not in extract_anchors(target_path)):
                broken_links.append(f"{page_path.name}: {target}#{anchor}")
    assert broken_links == []


def test_command_reference_lists_all_commands_and_options():
    """Compare only the names, because click's help layout changes between releases."""
    name_pattern = re.compile(r"^## .*|(?<![\w-])--[a-z][\w-]+", re.MULTILINE)
    expected_names = name_pattern.findall(cli_reference.render_reference())
    assert name_pattern.findall(cli_reference.REFERENCE_PATH.read_text()) == expected_names, "run `nox -s docs`"


def test_api_reference_matches_source():
    expected_text = api_reference.generate_reference()
    assert api_reference.PAGE_PATH.read_text(encoding="utf-8") == expected_text, "run `nox -s docs`"


def test_documented_policy_case_counts_match_case_files():
    for file_name in ("stopped.txt", "allowed.txt"):
        lines = (PROJECT_ROOT / "tests" / "policy" / file_name).read_text(encoding="utf-8").splitlines()
        case_lines = lines[2:]  # after the header
        case_count = sum(1 for line in case_lines if line and not re.fullmatch(r"\[[a-z-]+\]", line))
        for page_name in ("README.md", "docs/policy.md"):
            assert f"all {case_count} " in (PROJECT_ROOT / page_name).read_text(encoding="utf-8"), page_name
