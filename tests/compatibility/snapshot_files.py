"""Comparison of the current interfaces with the files in `snapshots/`.

A snapshot line is `label: value`. Additions pass; removals and changes fail. To pin additions, run these tests with
`UPDATE_SNAPSHOTS=1` and review the diff.
"""

import os
from collections import defaultdict
from pathlib import Path

SNAPSHOT_DIRECTORY = Path(__file__).parent / "snapshots"
SHOULD_UPDATE = bool(os.environ.get("UPDATE_SNAPSHOTS"))  # read at import, because each test clears the environment


def load_snapshot(name, current_values):
    """Return the snapshot `name` as a dict, after overwriting it with `current_values` if an update was requested."""
    path = SNAPSHOT_DIRECTORY / f"{name}.txt"
    if SHOULD_UPDATE:
        path.write_text("".join(f"{label}: {value}\n" for label, value in current_values.items()))
    return dict(line.split(": ", 1) for line in path.read_text().splitlines())


def assert_tokens_preserved(name, tokens_by_label):
    """Assert that `tokens_by_label` contains every label and token of the snapshot `name`."""
    current_values = {label: " ".join(sorted(tokens)) for label, tokens in tokens_by_label.items() if tokens}
    missing_tokens = {
        label: sorted(difference)
        for label, value in load_snapshot(name, current_values).items()
        if (difference := set(value.split()) - set(tokens_by_label.get(label, ())))
    }
    assert not missing_tokens, f"snapshot {name!r} has entries that were removed or changed: {missing_tokens}"


def collect_json_keys(documents_by_label):
    """Return the keys of every object in `documents_by_label`, grouped by label and JSON path."""
    keys_by_path = defaultdict(set)

    def visit_value(path, value):
        if isinstance(value, dict):
            keys_by_path[path].update(value)
            for key, child in value.items():
                visit_value(f"{path}.{key}", child)
        elif isinstance(value, list):
            for child in value:
                visit_value(f"{path}[]", child)

    for label, document in documents_by_label.items():
        visit_value(f"{label} $", document)
    return keys_by_path
