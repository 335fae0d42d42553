"""A benchmark of the team server over HTTP on loopback: python benchmarks/team.py [--database URL] [--requests N]

The database must be empty. Without one, the server uses SQLite. Times are wall-clock; CPU times, on Linux, are
those of the server and of any PostgreSQL process on this machine that has the database open.
"""

import argparse
import contextlib
import os
import random
import statistics
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from agentobs._util import clock
from agentobs.outcomes.recorder import ExternalFacts, encode_json
from agentobs.store import outcomes, team_queries, writer
from agentobs.store.ledger import open_ledger
from agentobs.store.rows import SessionRow

from support.team import ServerProcess, build_event, build_request_event, encode_batch

MEMBER_COUNT, PROJECT_COUNT, DAY_COUNT, REQUESTS_PER_SESSION = 50, 40, 180, 100
MODELS_BY_AGENT = {"claude": "claude-opus-4-6", "codex": "gpt-5", "pi": "claude-sonnet-4-6"}
RESULTS = ("tested", "tested", "committed", "uncommitted", "tests_failed", "unscored")

# Each session has 100 requests, 24 seconds apart, and a tool call after every other one.
_STEPS_CTE = "WITH RECURSIVE steps(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM steps WHERE n < 99) "
_COUNT_COLUMNS = "input, output, cache_read, cache_write, cache_write_1h, web_searches, reported_nanousd"
POPULATE_STATEMENTS = (
    f"""{_STEPS_CTE}
    INSERT INTO requests (key, session, thread, at, model, tier, band, basis, quality, requests, {_COUNT_COLUMNS})
    SELECT key || '/' || n, key, '', first_at + n * 24000,
        CASE WHEN n / 10 * 10 = n THEN 'claude-haiku-4-5' ELSE version END,
        'standard', CASE WHEN n > 30 THEN 32000 ELSE 0 END, 'tokens', 'exact', 1, 10, 300, 1000 * n + 500, 500, 0, 0, 0
    FROM sessions CROSS JOIN steps WHERE agent <> 'harness'""",
    f"""INSERT INTO rollups (session, at, model, tier, band, basis, quality, requests, {_COUNT_COLUMNS})
    SELECT session, at / 900000 * 900000, model, tier, band, basis, quality, count(*),
        {", ".join(f"sum({name})" for name in _COUNT_COLUMNS.split(", "))}
    FROM requests WHERE session NOT LIKE 'harness%' GROUP BY 1, 2, 3, 4, 5, 6, 7""",
    f"""{_STEPS_CTE} INSERT INTO tool_calls (key, session, thread, at, name, status, input)
    SELECT key || '/' || n, key, '', first_at + n * 24000, CASE WHEN n = 0 THEN 'Skill' ELSE 'Bash' END,
        CASE WHEN n > 94 THEN 'error' ELSE 'success' END, CASE WHEN n = 0 THEN '{{"skill":"' || branch || '"}}' END
    FROM sessions CROSS JOIN steps WHERE agent <> 'harness' AND n / 2 * 2 = n""",
    "ANALYZE",
)


def build_mixed_batch(batch_index, event_count=1000):
    """Return events for ten sessions: equally many requests and tool calls, and a few prompts, diffs and heartbeats."""
    events, start_time = [], datetime.now(UTC) - timedelta(hours=1)
    for index in range(event_count):
        common_fields, event_id = (
            {"session": f"s{batch_index // 3}-{index % 10}", "at": start_time + timedelta(seconds=index)},
            f"{batch_index}-{index}",
        )
        if index % 50 == 0:
            events.append(
                build_event(
                    "prompt",
                    **common_fields,
                    id=event_id,
                    text=f"Fix the failing test number {index} in the cart. " * 4,
                )
            )
        elif index % 50 in (1, 2, 3):
            events.append(
                build_event(
                    "file_change", **common_fields, id=event_id, path=f"src/m{index}.py", diff="-a = 1\n+a = 2\n" * 20
                )
            )
        elif index % 50 == 4:
            events.append(build_event("heartbeat", **common_fields))
        elif index % 2:
            events.append(build_request_event(event_id, cache_read=20_000, **common_fields))
        else:
            call = {
                "input": {"command": f"grep -rn total{index} src"},
                "output": f"src/cart.py:{index}: total = 0\n" * 20,
            }
            events.append(
                build_event(
                    "tool_call", **common_fields, id=event_id, name="bash", status="success", duration_ms=30, **call
                )
            )
    return encode_batch(*events)


def get_cpu_seconds(server):
    database, cpu_ticks = (server.database_url or "").partition("?")[0].rpartition("/")[2], 0
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            command_line = (process / "cmdline").read_text(errors="replace").split()
            if int(process.name) == server.process.pid or (
                command_line[:1] == ["postgres:"] and database in command_line
            ):
                cpu_ticks += sum(map(int, (process / "stat").read_text().rpartition(")")[2].split()[11:13]))
    return cpu_ticks / 100


def measure_ingest(server, token, first_batch_index):
    bodies = [build_mixed_batch(index) for index in range(first_batch_index, first_batch_index + 30)]
    start_cpu_seconds, start_time = get_cpu_seconds(server), time.perf_counter()
    for body in bodies:
        assert server.send_request("/api/events", token, body)[0] == 200
    event_rates = (
        1000 * len(bodies) / duration_seconds
        for duration_seconds in (time.perf_counter() - start_time, get_cpu_seconds(server) - start_cpu_seconds or 1e9)
    )
    return "{:,.0f} events a second ({:,.0f} a CPU second), in batches of 1,000".format(*event_rates)


def populate_ledger(ledger, request_count):
    """Insert `request_count` requests directly into the tables of `ledger`, as a sync would store them."""
    rng, now_ms, sessions, origins, scores, findings = random.Random(1), clock.now_ms(), [], [], [], {}
    for index in range(request_count // REQUESTS_PER_SESSION):
        member, timestamp_ms = (
            rng.randrange(MEMBER_COUNT),
            now_ms - clock.HOUR_MS - rng.randrange(DAY_COUNT * 24 * clock.HOUR_MS),
        )
        agent, project = (
            list(MODELS_BY_AGENT)[(member + (rng.random() < 0.2)) % 3],
            (member + rng.randrange(3)) % PROJECT_COUNT,
        )
        key, session_fields = (
            f"{agent}:m{member}@{index}",
            {"branch": f"skill-{rng.randrange(12)}", "version": MODELS_BY_AGENT[agent]},
        )
        sessions.append(
            SessionRow(
                key, agent, timestamp_ms, timestamp_ms + 2_400_000, project=f"project-{project}", **session_fields
            )
        )
        origins.append(team_queries.OriginRow(key, f"m{member}"))
        score_inputs = encode_json(ExternalFacts(rng.choice(RESULTS), rng.randrange(1, 18), False, True))
        scores.append(outcomes.OutcomeRow(key, timestamp_ms, "", "elsewhere", score_inputs, "[]"))
        findings[key] = {("tool_error", f"Bash: cause {rng.randrange(30)}"): 2}
    with open_ledger(ledger).begin_write() as transaction:
        writer.SESSIONS.upsert(transaction, sessions)
        team_queries.record_origins(transaction, origins)
        outcomes.OUTCOMES.upsert(transaction, scores)
        team_queries.replace_findings(transaction, findings)
        for statement in POPULATE_STATEMENTS:
            transaction.cursor.execute(statement)
    return len(sessions)


def measure_page_ms(server, token, path):
    start_time = time.perf_counter()
    assert server.send_request(path, token)[0] == 200
    return 1000 * (time.perf_counter() - start_time)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database")
    parser.add_argument("--requests", type=int, default=5_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        os.environ.update(HOME=directory, AGENTOBS_HOME=directory)
        server = ServerProcess(Path(directory) / "server", options.database)
        try:
            token = server.add_member("bench")
            print("Empty ledger:", measure_ingest(server, token, 0), flush=True)
            session_count = populate_ledger(server.ledger, options.requests)
            print(
                f"With {options.requests:,} requests in {session_count:,} sessions:",
                measure_ingest(server, token, 30),
                flush=True,
            )
            start_cpu_seconds = get_cpu_seconds(server)
            duration_seconds = measure_page_ms(server, token, "/api/team?range=all") / 1000
            cpu_seconds = get_cpu_seconds(server) - start_cpu_seconds
            print(f"Building the aggregates, once: {duration_seconds:.1f} s ({cpu_seconds:.1f} s of CPU)", flush=True)
            server.kill()
            with open_ledger(server.ledger).begin_write() as transaction:
                transaction.cursor.execute("DELETE FROM stored_reports")
            server.start()
            print(f"The first overview, once: {measure_page_ms(server, token, '/'):.0f} ms", flush=True)
            for path in ("/team", "/") * 3:
                server.kill()
                server.start()
                start_cpu_seconds, duration_ms = get_cpu_seconds(server), measure_page_ms(server, token, path)
                cpu_ms = 1000 * (get_cpu_seconds(server) - start_cpu_seconds)
                print(f"{path} straight after a start: {duration_ms:.0f} ms, CPU {cpu_ms:.0f} ms", flush=True)
            server.kill()
            server.start()
            for path in ("/team", "/team?range=all", "/team?range=all&member=m7"):
                durations_ms, start_cpu_seconds = [], get_cpu_seconds(server)
                for index in range(20):  # send a new event before each page request
                    server.send_request(
                        "/api/events", token, encode_batch(build_request_event(f"{path}{index}", at=datetime.now(UTC)))
                    )
                    durations_ms.append(measure_page_ms(server, token, path))
                cpu_ms_per_request = 1000 * (get_cpu_seconds(server) - start_cpu_seconds) / len(durations_ms)
                print(f"{path}: median {statistics.median(durations_ms):.0f} ms,", end=" ")
                print(f"worst {max(durations_ms):.0f} ms, CPU {cpu_ms_per_request:.0f} ms")
            for path in ("/?days=31", "/sessions"):
                start_cpu_seconds, duration_seconds = get_cpu_seconds(server), measure_page_ms(server, token, path)
                cpu_ms = 1000 * (get_cpu_seconds(server) - start_cpu_seconds)
                print(f"{path}: at first {duration_seconds:.0f} ms, CPU {cpu_ms:.0f} ms", end="; ")
                durations_ms = []
                for index in range(20):
                    server.send_request(
                        "/api/events", token, encode_batch(build_request_event(f"{path}{index}", at=datetime.now(UTC)))
                    )
                    durations_ms.append(measure_page_ms(server, token, path))
                    time.sleep(0.5)
                print(f"then median {statistics.median(durations_ms):.0f} ms, worst {max(durations_ms):.0f} ms")
        finally:
            server.kill()


if __name__ == "__main__":
    main()
