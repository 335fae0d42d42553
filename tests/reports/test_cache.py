"""Tests for the report cache."""

import threading
from types import SimpleNamespace
from unittest import mock

import pytest

from agentobs import team
from agentobs.errors import LedgerError
from agentobs.reports import cache

from support.team import build_request_event, encode_batch


class FakeReport:
    """Cached report whose value is its input version, and which takes `duration_seconds` on a fake clock."""

    def __init__(self):
        self.version, self.monotonic_time, self.duration_seconds = 0, 0.0, 1
        self.computed_versions, self.error = [], None
        self.resume_event = threading.Event()
        self.resume_event.set()
        self.cache = cache.ReportCache(lambda: self.version)

    def compute_value(self):
        assert self.resume_event.wait(30)
        if self.error:
            raise self.error
        self.monotonic_time += self.duration_seconds
        self.computed_versions.append(self.version)
        return self.version

    def get_value_or_stale(self):
        return self.cache.get_result_or_stale("key", self.compute_value)

    def wait_for_refresh(self):
        self.resume_event.set()
        with self.cache._get_entry("key").lock:
            pass


@pytest.fixture
def fake_report(monkeypatch):
    report = FakeReport()
    monkeypatch.setattr(cache, "time", SimpleNamespace(monotonic=lambda: report.monotonic_time))
    return report


def test_fast_report_is_recomputed_once_per_version(fake_report):
    fake_report.duration_seconds = 0
    for version in (1, 2):
        fake_report.version = version
        assert not fake_report.cache.has_result("key")
        assert fake_report.get_value_or_stale() == fake_report.get_value_or_stale() == (version, None)
        assert fake_report.cache.has_result("key")
    assert fake_report.computed_versions == [1, 2]


def test_slow_report_is_served_stale_during_single_background_refresh(fake_report):
    assert fake_report.get_value_or_stale() == fake_report.get_value_or_stale() == (0, None)
    fake_report.version += 1
    fake_report.monotonic_time += 5
    fake_report.resume_event.clear()
    for _ in range(3):
        value, computed_at = fake_report.get_value_or_stale()
        assert (value, computed_at is None) == (0, False)
    assert fake_report.cache.has_result("key", allow_stale=True)
    fake_report.wait_for_refresh()
    assert (fake_report.get_value_or_stale(), fake_report.computed_versions) == ((1, None), [0, 1])


def test_background_refresh_error_is_raised_to_next_caller(fake_report):
    fake_report.get_value_or_stale()
    fake_report.version, fake_report.monotonic_time, fake_report.error = 1, 9, LedgerError("down")
    fake_report.get_value_or_stale()
    fake_report.wait_for_refresh()
    with pytest.raises(LedgerError):
        fake_report.get_value_or_stale()


@pytest.mark.parametrize("versions", [[None] * 4, ["a", "b", "a", "a"]], ids=["unknown", "changed while computing"])
def test_result_without_stable_version_is_not_reused(versions):
    report_cache, compute_value = cache.ReportCache(iter(versions).__next__), mock.Mock(side_effect=[1, 2])
    assert [report_cache.get_result("key", compute_value) for _ in range(2)] == [1, 2]


def test_least_recently_used_result_is_evicted():
    report_cache = cache.ReportCache(lambda: 0, max_entries=2)
    for key in "abac":
        report_cache.get_result(key, object)
    assert [report_cache.has_result(key) for key in "abc"] == [True, False, True]


@pytest.mark.parametrize("get_version", [cache.get_local_version, cache.get_team_version])
def test_version_changes_only_when_events_are_received(get_version, monkeypatch):
    monkeypatch.setattr(cache, "time", SimpleNamespace(time=lambda: 0))
    team.receive(encode_batch(build_request_event("1")))
    original_version = get_version()
    assert get_version() == original_version
    team.receive(encode_batch(build_request_event("2")))
    assert get_version() != original_version
