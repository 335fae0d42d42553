import json
import pickle
import sys
import types
from datetime import UTC, datetime

import pytest

from agentobs import Guard, Usage, adapters, analysis, events, ingest, search
from agentobs.adapters import coercion, sources_file

from support.ledger import import_token_totals, query_column, query_rows

FIELD_MAPPING = {"inputTokens": ["usage.in", "in"], "outputTokens": ["out"], "model": ["model"], "timestamp": ["t"]}


def write_sources_file(*entries):
    sources_file.get_sources_path().parent.mkdir(parents=True, exist_ok=True)
    sources_file.get_sources_path().write_text(json.dumps({"sources": entries}), "utf-8-sig")


def make_source_entry(**fields):
    return {"id": "bot", "roots": ["logs"], "fields": FIELD_MAPPING | fields}


def append_records(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)


def write_claude_history(directory):
    message = {"id": "m", "model": "m", "usage": {"input_tokens": 5}}
    append_records(
        directory / "p/s.jsonl", {"type": "assistant", "timestamp": "2026-01-01T00:00:00Z", "message": message}
    )


def test_all_mapped_fields_are_imported(home_directory):
    write_sources_file(
        make_source_entry(cacheReadTokens=["cached"], sessionId=["run"], toolName=["tools.0"], toolError=["failed"])
    )
    usage_record = {"usage": {"in": "1,200"}, "out": 3.0, "cached": 7, "model": "m", "t": 1_780_000_000, "run": 4}
    append_records(
        home_directory / "logs/a.jsonl", usage_record, {"tools": ["grep"], "failed": True}, {"tools": ["ls"]}, {"in": 1}
    )
    assert import_token_totals() == (1201, 3, 7, 0)
    assert query_rows("SELECT DISTINCT session, at, model FROM requests") == [("bot:4", 1_780_000_000_000, "m")]
    assert query_column("SELECT status FROM tool_calls ORDER BY name") == ["error", "pending"]
    assert list(adapters.get("BOT").session_sources("4")) == [str(home_directory / "logs/a.jsonl")]


def test_same_stem_files_and_identical_lines_stay_distinct(home_directory):
    write_sources_file(make_source_entry())
    for day in "12":
        append_records(
            home_directory / "logs" / day / "log.jsonl", {"in": 1}, {"in": 1}, *[{"in": 1, "t": f"2026-01-0{day}"}] * 2
        )
    assert (ingest.import_history().sessions, import_token_totals()[0]) == (2, 8)


def test_changed_mapping_reimports_without_duplicates(home_directory):
    append_records(home_directory / "logs/a.jsonl", {"in": 10, "made": 4}, {"in": 10, "made": 4, "t": "2026-01-01"})
    write_sources_file(make_source_entry())
    assert import_token_totals() == (20, 0, 0, 0)
    write_sources_file(make_source_entry(outputTokens=["made"]))
    assert import_token_totals() == (20, 8, 0, 0)


def test_json_source_supports_request_ids_and_input_including_cache(home_directory):
    write_sources_file(
        make_source_entry(requestId=["id"], cacheReadTokens=["hit"])
        | {"fileSuffix": ".json", "inputIncludesCache": True}
    )
    (home_directory / "logs").mkdir()
    records = [{"id": 1, "in": 10, "hit": 6, "out": output_tokens} for output_tokens in (1, 9)] + [{"in": -1}]
    (home_directory / "logs/a.json").write_text(json.dumps(records, indent=2))
    assert [import_error.place for import_error in ingest.import_history().problems] == ["record 3"]
    assert import_token_totals() == (4, 9, 6, 0)


def test_source_entry_replaces_or_extends_builtin_adapter(home_directory):
    write_claude_history(home_directory / "backup")
    write_sources_file({"id": "claude-code", "roots": ["~/backup"]})
    assert import_token_totals()[0] == 5
    assert home_directory / "backup" in pickle.loads(pickle.dumps(adapters.get("claude"))).roots()
    write_sources_file(make_source_entry() | {"id": "claude-code"})
    assert adapters.get("claude").roots() == [home_directory / "logs"]
    assert adapters.builtin("claude").label == "Claude Code"


def test_aider_searches_configured_roots(home_directory, tmp_path):
    history = tmp_path / "shop/.aider.chat.history.md"
    history.parent.mkdir()
    history.touch()
    write_sources_file({"id": "aider", "roots": [str(tmp_path)]})
    assert list(adapters.get("aider").sources()) == [str(history)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"sources": [],}', "Remove the comma"),
        ("[]", "has no list of sources"),
        ([make_source_entry(inputToken=["x"])], 'sources[0].fields: unknown key "inputToken". Did you mean'),
        ([make_source_entry() | {"roots": "logs"}], "sources[0].roots: expected a list"),
        ([make_source_entry() | {"id": "a:b"}], "sources[0].id"),
        ([make_source_entry(), make_source_entry()], "sources[1]: the id"),
        ([{"id": "cursr", "roots": ["x"]}], 'Did you mean "cursor"'),
        ([make_source_entry() | {"fields": {"model": ["m"]}}], "nothing would be counted"),
    ],
)
def test_invalid_sources_file_is_reported_without_stopping_import(home_directory, run_cli, content, message):
    write_claude_history(home_directory / ".claude/projects")
    write_sources_file(*content)
    if isinstance(content, str):
        sources_file.get_sources_path().write_text(content)
    result = run_cli("import")
    assert "Imported 1 session" in result.stdout
    assert str(sources_file.get_sources_path()) in result.stderr
    assert message in result.stderr
    assert message in run_cli("agents:verify", code=1).stderr


PLUGIN_SOURCE = """
from pathlib import Path
from agentobs import Usage, events
from agentobs.adapters import Adapter

class Good(Adapter):
    id = label = "good"
    def roots(self): return [Path.home() / "good"]
    def accepts(self, path): return True
    def read(self, path, cursor, *, detail=True, limit=None):
        yield events.Request(session="s", at=None, key="k", model="m", usage=Usage(input=3))

class Lost(Good):
    id = "lost"
    def sources(self): raise KeyError("where")

class Thief(Good):
    id = "claude"
"""


def test_valid_plugins_load_and_invalid_plugins_are_reported(home_directory, run_cli, monkeypatch):
    dist_info_directory = home_directory / "site/extras-1.dist-info"
    dist_info_directory.mkdir(parents=True)
    (dist_info_directory / "METADATA").write_text("Name: extras\nVersion: 1\n")
    entry_points = (f"{name} = extra_adapters:{name}" for name in ("Good", "Lost", "Thief", "Missing"))
    (dist_info_directory / "entry_points.txt").write_text("\n".join(["[agentobs.adapters]", *entry_points]))
    (home_directory / "site/extra_adapters.py").write_text(PLUGIN_SOURCE)
    append_records(home_directory / "good/a", {})
    monkeypatch.syspath_prepend(home_directory / "site")
    result = run_cli("import")
    del sys.modules["extra_adapters"]
    assert query_column("SELECT session FROM requests") == ["good:s"]
    for expected in ("'Missing' cannot be loaded", "uninstall the package extras", "is taken", "'lost' failed"):
        assert expected in result.stderr


@pytest.mark.parametrize(
    "raw_timestamp",
    [
        "2026-03-01T10:00:00Z",
        "2026-03-01t10:00:00z",
        " 2026-03-01 10:00 ",
        "2026-03-01 11:00:00,000+01:00",
        "2026/03/01 10:00:00 UTC",
        "2026-03-01 05:00:00 -0500 EST",
        "2026-03-01T10:00:00.000000000Z",
        "Sun, 01 Mar 2026 10:00:00 GMT",
        "1772359200",
        1772359200.0,
        1772359200 * 10**3,
        1772359200 * 10**6,
        1772359200 * 10**9,
    ],
)
def test_supported_timestamp_formats_are_parsed(raw_timestamp):
    assert coercion.parse_timestamp(raw_timestamp) == datetime(2026, 3, 1, 10, tzinfo=UTC)


@pytest.mark.parametrize("raw_timestamp", ["03/01/2026", "soon", "", 12, True, 10**400, {}, "9" * 5000])
def test_invalid_timestamp_returns_none(raw_timestamp):
    assert coercion.parse_timestamp(raw_timestamp) is None


def test_verify_shows_redacted_fields_and_writes_nothing(home_directory, run_cli):
    secret = "ghp_" + "a1B2" + "sLq0ZxW5vNb7TyR2mHc9FgA4eUi6PoXk"
    write_sources_file(make_source_entry(toolName=["tool"], toolInput=["args"]))
    append_records(home_directory / "logs/a.jsonl", {"in": 12, "tool": "sh\x1b[2J", "args": f"login {secret}"})
    initial_paths = sorted(home_directory.rglob("*"))
    stdout = run_cli("agents:verify").stdout
    (agent_result,) = json.loads(run_cli("agents:verify", "--agent", "bot", "--json").stdout)["agents"]
    fields = {field["name"]: field["sample"] for field in agent_result["fields"]}
    assert (fields["input tokens"], fields["output tokens"], agent_result["verdict"]) == ("12", None, "understood")
    assert ("a1B2" in stdout, "\x1b" in stdout, "unverified" in stdout) == (False, False, True)
    assert sorted(home_directory.rglob("*")) == initial_paths


def test_source_with_only_unrecognized_files_is_reported(home_directory, run_cli):
    write_sources_file(make_source_entry())
    append_records(home_directory / "logs/a.jsonl", {"tokens": 12})
    assert "1 file found, none understood" in run_cli("agents:verify", code=1).stdout
    assert "none understood" in run_cli("import").stderr


def test_agents_command_lists_and_imports(home_directory, run_cli):
    write_claude_history(home_directory / ".claude/projects")
    assert run_cli("agents").stdout.splitlines()[1].split()[:4] == ["claude", "Claude", "Code", "1"]
    assert "never logged" in run_cli("agents").stdout
    json_output = json.loads(run_cli("agents", "--import", "--agent", "claude", "--json").stdout)
    assert (
        json_output["schemaVersion"],
        json_output["agents"][0]["recentFiles"],
        json_output["imported"]["requests"],
    ) == (1, 1, 1)
    assert 'Did you mean "claude"' in run_cli("agents", "--agent", "claud", code=1).stderr


def test_mapped_request_keeps_valid_counts(home_directory):
    write_sources_file(make_source_entry(cost=["usd"]))
    append_records(home_directory / "logs/a.jsonl", {"in": 5, "out": "n/a"}, {"in": 7, "usd": "n/a"})
    assert ingest.import_history().bad_records == 2
    assert query_rows("SELECT input, quality FROM requests ORDER BY 1") == [(5, "floor"), (7, "exact")]


def test_source_entry_replaces_unreserved_agent_and_keeps_its_spelling(home_directory):
    write_sources_file(make_source_entry(sessionId=["run"]) | {"id": "Kilo"})
    append_records(home_directory / "logs/a.jsonl", {"in": 5, "run": "r"})
    assert import_token_totals() == (5, 0, 0, 0)
    assert query_column("SELECT key FROM sessions") == ["Kilo:r"]
    assert "kilo" not in adapters.registry().adapters


def test_plugin_replaces_unreserved_agent(home_directory, monkeypatch):
    class CustomKimi(adapters.Adapter):
        id = label = "kimi"

        def roots(self):
            return [home_directory / "logs"]

        def accepts(self, path):
            return True

        def read(self, path, cursor, *, detail=True, limit=None):
            yield events.Prompt(session="logs", at=None, key="p", text=events.Body("Hello"))

    entry_point = types.SimpleNamespace(name="kimi", load=lambda: CustomKimi)
    monkeypatch.setattr("agentobs.adapters.plugins._find_entry_points", lambda _: [entry_point])
    append_records(home_directory / "logs/a.jsonl", {})
    assert (adapters.registry().origins["kimi"], analysis.inspect("logs").header.detail) == ("plugin", "transcript")


@pytest.mark.parametrize("agent", sorted(adapters.BUILTIN.keys() - adapters.RESERVED_IDS))
def test_guard_can_use_unreserved_agent_id(agent):
    def find_order(query):
        return "none"

    guard = Guard(agent)
    with guard.run() as run:
        guard.record("gpt-5.2", Usage(input=5))
        guard.tool(find_order)("walrus")
    assert search.find("walrus").hits
    assert analysis.inspect(run.id).header.totals.input_tokens == 5
    assert not adapters.is_builtin_session(f"{agent}:{run.id}")
    assert adapters.is_builtin_session(f"{agent}:ses_1")
