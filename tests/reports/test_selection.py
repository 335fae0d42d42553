"""Tests of which projects, sessions and times a filter selects."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentobs import ConfigError, Denied, Guard, Usage, budget, ingest, reports
from agentobs._util.projects import build_project_names, select_projects
from agentobs.reports import Filter

from support.claude import MODEL, append_transcript, make_prompt, make_response


def write_session(name, usd, days_ago=0, cwd="/work/shop"):
    timestamp = datetime.now(UTC) - timedelta(days=days_ago)
    append_transcript(name, [make_response(name, usd * 40_000, input=0, session=name, cwd=cwd, at=timestamp)])


def test_project_name_selects_same_project_in_every_range():
    write_session("a", 1, cwd="/work/api")
    write_session("b", 2, cwd="/home/api")
    write_session("c", 10, days_ago=40, cwd="/old/work/api")
    for usd, cwd in ((3, "/x/Shop"), (4, "/y/shop"), (5, "/"), (6, "/z/Blog")):
        write_session(f"s{usd}", usd, cwd=cwd)
    recent_costs = {row.name: row.cost_usd for row in reports.projects(Filter(days=7)).projects}
    assert recent_costs == {"/work/api": 1, "home/api": 2, "Shop": 3, "shop": 4, "/": 5, "Blog": 6}
    assert {row.key: row.cost_usd for row in reports.usage(Filter(days=7), by="project").rows} == recent_costs
    for name, cost_usd in (recent_costs | {"BLOG": 6, "/old": 10, "/x/shop/": 3}).items():
        assert reports.stats(Filter(project=name)).totals.cost_usd == cost_usd, name
    for name in ("api", "SHOP"):
        with pytest.raises(ConfigError, match=r"matches \d projects"):
            reports.usage(Filter(project=name))


@given(st.sets(st.lists(st.sampled_from(["a", "A", "b"]), max_size=4).map(lambda parts: "/" + "/".join(parts))))
def test_each_project_name_selects_only_its_project(projects):
    for project, name in build_project_names(projects).items():
        assert select_projects(name, projects) == {project}


def test_usage_and_stats_count_same_sessions():
    write_session("paid", 1)
    append_transcript("unanswered", [make_prompt(session="unanswered", at=datetime.now(UTC))])
    report = reports.usage(Filter(days=7))
    assert report.total.sessions == report.rows[0].sessions == reports.stats(Filter(days=7)).totals.sessions == 2
    assert (report.total.requests, report.total.cost_usd) == (1, 1)


@pytest.mark.parametrize("options", [{"days": 1}, {"days": 30}, {"since": "today"}, {"since": "5m"}])
def test_relative_range_excludes_future_requests(options):
    write_session("now", 1)
    write_session("future", 10, days_ago=-2)
    ingest.import_history()
    report = reports.stats(Filter(**options))
    assert (report.totals.cost_usd, report.totals.sessions, report.until) == (1, 1, None)
    assert reports.usage().total.cost_usd == 11


def test_budget_status_states_size_of_estimate():
    budget.save(budget.Budget(period="daily", usd=1000, action="warn"))
    Guard("bot").record(MODEL, Usage(output=40_000))
    Guard("bot").record("claude-unreleased", Usage(output=40_000))
    [status] = budget.check()
    assert status.estimated == status.spent - 1 > 0
    assert status.format_spent().startswith("~$")
    assert f"an estimate of {status.budget.amount(status.estimated)}" in str(status)


def test_audit_has_matched_part_and_search(database_backend):
    guard, secret = Guard("bot"), "ghp_" + "Zx9Qw3" * 6
    for customer, command in (("acme", f"git reset --hard {secret}"), ("zenith", "rm -rf /")):
        with guard.run(customer=customer), pytest.raises(Denied):
            guard.attempt("Bash", {"command": f"echo {'a ' * 400}; {command}"}).__enter__()
    [entry] = reports.audit(search="RESET --hard").decisions
    assert entry.matched.startswith("git reset --hard")
    assert secret not in entry.matched
    assert (entry.labels, "reset" in entry.input) == ({"customer": "acme"}, False)
    assert [entry.matched for entry in reports.audit(search="customer=zenith").decisions] == ["rm -rf /"]
