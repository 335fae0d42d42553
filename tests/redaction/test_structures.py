import copy
import dataclasses
import itertools
import json
import random
import string
from collections import namedtuple
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentobs.redaction import MAX_DEPTH, PREFIX, REDACTED, redact, summarise


def generate_secret(length):
    return "".join(random.Random(length).choices(string.ascii_letters + string.digits, k=length))


TOKEN = "ghp_" + generate_secret(36)
Login = namedtuple("Login", "user password")
INPUT_BUILDERS = [
    lambda s: {"password": s, "user": "bo", "port": 1, "tls": None},
    lambda s: {"env": [{"name": "API_KEY", "value": s}, {"name": "TZ", "value": "UTC"}]},
    lambda s: {"headers": {"Authorization": s, "Cookie": s, "Accept": "*/*"}},
    lambda s: {"headers": [("X-Api-Key", s), ("Accept", "*/*")]},
    lambda s: {"credentials": {"primary": [s, s]}},
    lambda s: ["deploy", "--token", s, "--verbose"],
    lambda s: ["sshpass", "-p", s, "ssh", "host"],
    lambda s: ("mysql", "-u", "root", f"-p{s}", "app"),
    lambda s: ["curl", "-u", f"bo:{s}", "https://example.org"],
    lambda s: {"command": f"DB_PASSWORD={s} make"},
]


@pytest.mark.parametrize("build_input", INPUT_BUILDERS)
@pytest.mark.parametrize("secret", ["hunter2", "abc"])
def test_redaction_preserves_structure_and_removes_secrets(build_input, secret):
    value = build_input(secret)
    original_value = copy.deepcopy(value)
    assert redact(value) == build_input(REDACTED) == redact(build_input(REDACTED))
    assert json.loads(summarise(value)) == json.loads(json.dumps(build_input(REDACTED)))
    assert value == original_value


@pytest.mark.parametrize(
    "value",
    [
        {"max_tokens": 100, "key": "Enter", "password": None, "token": "${TOKEN}", "require_auth": True},
        {"session": {"id": generate_secret(32)}, "token_file": "/run/token"},
        ["docker", "login", "--password-stdin", "example.org"],
        {"columns": ["password", "email"], "required": ["token", "user"]},
    ],
)
def test_input_without_secrets_is_unchanged(value):
    assert redact(value) == value == json.loads(summarise(value))


def test_redact_handles_named_tuples_sets_bytes_and_keys():
    assert redact(Login("bo", 1234)) == Login("bo", REDACTED)
    assert redact([TOKEN.encode(), {TOKEN}]) == [REDACTED.encode(), {REDACTED}]
    assert redact({TOKEN: 1, TOKEN + "a": 2}) == {REDACTED: 1, f"{REDACTED} 2": 2}


def test_private_key_in_list_of_lines_is_redacted():
    format_boundary = "-----{} PRIVATE KEY-----".format
    lines = [format_boundary("BEGIN"), generate_secret(64), generate_secret(63), format_boundary("END")]
    assert redact(lines) == json.loads(summarise(lines)) == [lines[0], REDACTED, REDACTED, lines[-1]]


def test_redaction_handles_cycles_deep_nesting_and_shared_references():
    cycle = {"text": TOKEN}
    cycle["self"] = cycle
    assert redact(cycle) == json.loads(summarise(cycle)) == {"text": REDACTED, "self": "[CYCLE]"}
    deep_list = branching_list = TOKEN
    for _ in range(5000):
        deep_list, branching_list = [deep_list], [branching_list, branching_list]
    assert json.dumps(redact(deep_list)) == summarise(deep_list) == "[" * MAX_DEPTH + '"[TOO DEEP]"' + "]" * MAX_DEPTH
    assert len(redact(branching_list)) == 2
    assert len(summarise(branching_list)) == 500


def test_summary_does_not_call_repr():
    @dataclasses.dataclass
    class Job:
        path: PurePosixPath
        cost: Decimal
        password: str
        note: str = dataclasses.field(repr=False)

    class RaisingRepr:
        def __repr__(self):
            raise RuntimeError

    job = Job(PurePosixPath("/a"), Decimal("1.5"), "x", "hidden")
    assert summarise(job) == '{"path":"/a","cost":"1.5","password":"[REDACTED]"}'
    assert summarise([RaisingRepr(), 10**5000, b"a\xff\0"]) == '[<RaisingRepr>,<int>,"a\ufffd"]'
    assert summarise(ValueError(f"bad {TOKEN}")) == 'ValueError("bad [REDACTED]")'


def test_summary_bounds_reads_and_does_not_consume_iterators():
    class HugeSequence(Sequence):
        read_count = 0

        def __len__(self):
            return 10**15

        def __getitem__(self, index):
            self.read_count += 1
            return ""

    sequence, counter = HugeSequence(), itertools.count()
    assert len(summarise([counter, sequence])) == 500
    assert sequence.read_count < 500
    assert next(counter) == 0


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("{}", TOKEN),
        ("postgres://bo:{}@db/app", generate_secret(20)),
        ("postgres://bo:{}@db/app", generate_secret(700)),
        ('password="{}"', generate_secret(700)),
        ("eyJ{}.eyJ" + generate_secret(40), generate_secret(600)),
    ],
    ids=range(5),
)
def test_summary_omits_secret_truncated_at_prefix_boundary(template, secret):
    for length in range(500, PREFIX, 7):
        text = f"sk-{generate_secret(length)} {template.format(secret)} {'word ' * 400}"
        summary = summarise(text)
        assert secret[:8] not in summary
        assert summary == summarise(text[:PREFIX])


def test_flat_dict_summary_is_prefix_of_redacted_json():
    value = {"path": 'a"b', "count": 3, "old": "line\n" * 20, "new": f"use {TOKEN}\nnow", "all": True}
    redacted_json = json.dumps(redact(value), separators=(",", ":"))
    assert [summarise(value, limit) for limit in range(260)] == [redacted_json[:limit] for limit in range(260)]


def test_summary_is_truncated_to_limit():
    assert summarise("a b " * 2000, 5000) == ("a b " * 2000)[:5000]
    assert summarise("語" * 9000) == "語" * 500
    assert summarise("text", 0) == ""


def test_secret_interleaved_with_nul_is_redacted():
    assert summarise("\0".join(TOKEN)) == REDACTED


TEXT_STRATEGY = st.text(st.characters() | st.sampled_from("\0\ud800"), max_size=20)
VALUE_STRATEGY = st.recursive(
    TEXT_STRATEGY | st.binary() | st.integers() | st.floats() | st.none(),
    lambda inner: st.lists(inner) | st.dictionaries(TEXT_STRATEGY | st.integers(), inner),
    max_leaves=12,
)


@given(VALUE_STRATEGY, st.integers(0, 200))
def test_summary_is_within_limit_and_has_no_nul(value, limit):
    summary = summarise(value, limit)
    assert len(summary) <= limit
    assert b"\0" not in summary.encode()


def test_redact_is_thread_safe():
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(redact, (f"{number} {TOKEN}" for number in range(200))))
    assert results == [f"{number} {REDACTED}" for number in range(200)]
