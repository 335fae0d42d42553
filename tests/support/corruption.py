"""Helpers that corrupt single values in JSON, JSON Lines and SQLite files."""

import contextlib
import json
import sqlite3

MISSING = object()
EDGE_CASE_NUMBERS = [0, -1, -(10**15), 1.5, 2**31, 10**14, 2**47, 2**63 - 1, 2**63, 10**30, 1e308, -1e300, float("nan")]
EDGE_CASE_DATES = ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59-12:00", "9999-12-31T12:00:00Z", "1969-12-31T00:00:00Z"]
EDGE_CASE_DATES += ["1970-01-01T00:00:00Z", "2026-02-30T00:00:00Z", "2026-03-01T10:00:00", "2026-03-01"]
EDGE_CASE_TEXTS = [
    "",
    " ",
    "a\0b",
    "\ud83d",
    "../..",
    "/",
    "x" * 5000,
    "{",
    "[]",
    "null",
    "\x1b[2J[/b]",
    "file://[",
    "٣²",
]
EDGE_CASE_SHAPES = [
    None,
    MISSING,
    True,
    [],
    {},
    [None],
    [[]],
    [{}],
    {"a": None},
    "text",
    7,
    json.loads("[" * 200 + "]" * 200),
]


def iter_locations(value):
    """Yield each `(container, key)` pair in the JSON `value`, recursively."""
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from iter_locations(value[key])


def choose_edge_value(random, original_value):
    """Return an edge-case value, usually of the type of `original_value` so that it passes validation."""
    if random.random() < 0.4 or not isinstance(original_value, int | float | str):
        return random.choice(EDGE_CASE_SHAPES)
    if isinstance(original_value, str):
        return random.choice(
            EDGE_CASE_DATES if original_value[:2] == "20" and original_value[4:5] == "-" else EDGE_CASE_TEXTS
        )
    return random.choice(EDGE_CASE_NUMBERS)


def corrupt_value(random, value):
    """Return a copy of the JSON `value` with one element replaced or removed, possibly in JSON encoded in a string."""
    wrapper = [json.loads(json.dumps(value))]
    container, key = random.choice(list(iter_locations(wrapper))[1:] or [(wrapper, 0)])
    if (new_value := _corrupt_cell(random, container[key])) is not MISSING:
        container[key] = new_value
    elif container is not wrapper:
        del container[key]
    return wrapper[0]


def _corrupt_cell(random, old_value):
    if isinstance(old_value, str | bytes) and old_value[:1] in ("{", "[", b"{") and random.random() < 0.8:
        with contextlib.suppress(ValueError):
            return json.dumps(corrupt_value(random, json.loads(old_value)))
    return choose_edge_value(random, old_value)


def corrupt_file(random, path, fraction):
    """Corrupt about `fraction` of the records in the file at `path`, and return the number corrupted."""
    if path.suffix in (".db", ".sqlite", ".vscdb"):
        return _corrupt_database(random, path, fraction)
    if path.suffix == ".json" and not path.name.endswith(".telemetry.json"):
        value = json.loads(path.read_bytes())
        targets = [location for location in iter_locations(value) if random.random() < fraction / 8]
        for container, key in targets:
            container[key] = None if (new_value := _corrupt_cell(random, container[key])) is MISSING else new_value
        path.write_text(json.dumps(value))
        return len(targets)
    lines = path.read_text().split("\n")
    targets = [index for index, line in enumerate(lines) if line and random.random() < fraction]
    for index in targets:
        try:
            lines[index] = json.dumps(corrupt_value(random, json.loads(lines[index])), separators=(",", ":"))
            lines[index] = lines[index].replace("1e+308", "1e999")  # valid JSON that overflows a float
        except ValueError:
            words = lines[index].split(" ")
            words[random.randrange(len(words))] = str(
                random.choice(EDGE_CASE_NUMBERS + EDGE_CASE_DATES + EDGE_CASE_TEXTS)
            )
            lines[index] = " ".join(words)
    path.write_text("\n".join(lines), errors="surrogatepass")
    return len(targets)


def _corrupt_database(random, path, fraction):
    corrupted_count = 0
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("PRAGMA synchronous = OFF")
        for (table,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            with contextlib.suppress(sqlite3.OperationalError):
                cursor = (
                    connection.execute(f'SELECT rowid, * FROM "{table}"')
                    if "fts" not in table
                    else connection.execute("")
                )
                for rowid, *row in [row for row in cursor.fetchall() if random.random() < fraction]:
                    index = random.randrange(len(row))
                    new_value = _corrupt_cell(random, row[index])
                    new_value = (
                        None
                        if new_value is MISSING
                        else json.dumps(new_value)
                        if isinstance(new_value, list | dict)
                        else new_value
                    )
                    update_sql = f'UPDATE "{table}" SET "{cursor.description[index + 1][0]}" = ? WHERE rowid = ?'
                    with contextlib.suppress(sqlite3.IntegrityError, OverflowError, UnicodeError):
                        corrupted_count += connection.execute(update_sql, (new_value, rowid)).rowcount
    return corrupted_count
