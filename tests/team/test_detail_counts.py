"""Audio, image and video tokens and file searches in the ledger, reports, exports, events, pruning and sync."""

import io
import json
from decimal import Decimal

import pytest

from agentobs import Guard, Usage, analysis, maintenance, reports, team

from support.team import build_request_event, encode_batch

COUNTS = {"input": 1000, "output": 100, "input_audio": 2000, "output_audio": 500}
TEXT_COST_USD, COST_USD = Decimal("0.0135"), Decimal("0.0995")  # of `COUNTS` on gpt-audio


def receive_audio_requests():
    team.receive(encode_batch(*(build_request_event(key, model="gpt-audio", at=-5 * 86_400, **COUNTS) for key in "ab")))


def test_usage_counts_include_media_tokens():
    usage = Usage(**COUNTS, cache_read_image=7, file_searches=2)
    assert (usage.counts, usage.prompt, usage.completion, usage.total) == ((3000, 600, 7, 0, 0, 0), 3007, 600, 3607)
    assert Usage.of(*usage.counts, *usage.detail_counts) == usage == usage + Usage()
    assert (usage + usage).input_audio == 4000
    with pytest.raises(ValueError, match="output_image=-1"):
        Usage(output_image=-1)


def test_recorded_details_are_priced_and_exported(database_backend):
    guard = Guard("bot")
    guard.record("gpt-audio", Usage(**COUNTS))
    guard.record("gpt-5", Usage(file_searches=4))
    usage_total = reports.usage().total
    assert (usage_total.input_tokens, usage_total.cost_usd) == (3000, COST_USD + Decimal("0.01"))
    reports.export(file := io.StringIO(), "requests", format="json")
    exported_rows = json.loads(file.getvalue())
    assert sorted((row["input_audio_tokens"], row["file_searches"]) for row in exported_rows) == [(0, 4), (2000, 0)]


@pytest.mark.parametrize("is_pruned", [False, True])
def test_details_survive_pruning_and_sync(fake_server, is_pruned):
    receive_audio_requests()
    if is_pruned:
        maintenance.prune(1)
    fake_server.sync_member()
    assert reports.usage().total.cost_usd == team.report(ledger=fake_server.ledger).total.cost_usd == 2 * COST_USD
    costs_by_class = {row.name: row.cost_usd for row in analysis.inspect("harness:s1").costs().by_class}
    assert (costs_by_class["input_audio"], sum(costs_by_class.values())) == (Decimal("0.128"), 2 * COST_USD)


@pytest.mark.parametrize("is_pruned", [False, True])
def test_server_without_capability_receives_media_tokens_as_text(fake_server, is_pruned):
    fake_server.capabilities = {}
    receive_audio_requests()
    if is_pruned:
        maintenance.prune(1)
    fake_server.sync_member()
    assert b"_audio" not in b"".join(fake_server.bodies)
    assert team.report(ledger=fake_server.ledger).total.cost_usd == 2 * TEXT_COST_USD
