"""Helpers that write JSON Lines transcripts, whole or incrementally."""

import json
import tempfile
from pathlib import Path

from hypothesis import strategies as st

from agentobs import ingest
from agentobs.store import ledger
from agentobs.store.location import Location

from support.ledger import dump_ledger


def encode_jsonl(records):
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records).encode()


def write_jsonl(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_jsonl(records))
    return path


def read_files(paths):
    return {path: path.read_bytes() for path in paths}


def filter_events(events, event_class):
    return [event for event in events if type(event) is event_class]


append_steps = st.lists(st.tuples(st.integers(0, 20), st.integers(1, 2500)), max_size=12)


def assert_incremental_import_matches(adapter, files, steps, monkeypatch, dump_rows=dump_ledger):
    """Assert that importing `files` incrementally produces the same ledger as importing them once.

    `files` maps each path to its content, and each of `steps` is a file index and the number of bytes to append.
    """
    contents_by_path, files = files, list(files)
    for path, data in contents_by_path.items():
        path.write_bytes(data)

    def reset_ledger():
        ledger.close_all_ledgers()
        monkeypatch.setenv("AGENTOBS_HOME", tempfile.mkdtemp(dir=Path.home()))

    reset_ledger()
    assert not ingest.import_history([adapter]).problems
    expected = dump_rows(Location.get_default())
    assert expected["requests"]
    reset_ledger()
    for path in files:
        path.unlink()
    sizes = dict.fromkeys(files, 0)
    final_steps = [(file_index, 10**9) for file_index in reversed(range(len(files)))]
    for file_index, byte_count in [*steps, *final_steps]:
        path = files[file_index % len(files)]
        sizes[path] += byte_count
        path.write_bytes(contents_by_path[path][: sizes[path]])
        assert not ingest.import_history([adapter]).bad_records
    assert dump_rows(Location.get_default()) == expected


def assert_stepwise_import_matches(adapter, store, steps, import_indexes, directory):
    """Assert that importing before each of `import_indexes` produces the same ledger in `directory` as importing once.

    Each of `steps` is the name of a method of `store`, followed by its arguments.
    """
    for index, (method, *arguments) in enumerate(steps):
        if index in import_indexes:
            ingest.import_history([adapter], ledger=Location(directory / "split"))
        getattr(store, method)(*arguments)
    for name in ("split", "whole"):
        ingest.import_history([adapter], ledger=Location(directory / name))
    expected = dump_ledger(Location(directory / "whole"))
    assert expected["requests"]
    assert dump_ledger(Location(directory / "split")) == expected
