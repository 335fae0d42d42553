"""Read-only detection of the agents' files that have changed since the last import."""

import os
from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter
from typing import NamedTuple

from agentobs.adapters import Adapter
from agentobs.ingest.reader import Problem, ReadJob
from agentobs.store.location import LedgerLike, Location
from agentobs.store.rows import SourceRow
lazy from agentobs.store import sources
lazy from agentobs.store.ledger import open_ledger

type AdapterPaths = tuple[Adapter, Iterable[str]]

_MAX_KEYED_LOOKUPS = 200  # for more files than this, it is faster to read all stored versions
_DRIFT_RETENTION_NS = 7 * 86_400 * 10**9  # a file this much older than the agent's newest is no longer reported
_MIN_UNPARSED_LINES = 5


class PendingFiles(NamedTuple):
    """The files found by a scan, and those of them that need importing.

    `unparsed_sources` holds, by key, the unchanged files in which no record was recognized or whose format has drifted.
    """

    location: Location
    all_jobs: list[ReadJob]
    changed_jobs: list[ReadJob]
    unparsed_sources: dict[str, SourceRow]
    problems: list[Problem]

    @classmethod
    def from_paths(
        cls, adapter_paths: Iterable[AdapterPaths], location: LedgerLike | None, since_ns: float = 0
    ) -> PendingFiles:
        """Scan the files in `adapter_paths` modified since `since_ns`, and compare them with `location`'s ledger."""
        location, jobs, problems = Location.resolve(location), list[ReadJob](), list[Problem]()
        for adapter, paths in adapter_paths:
            for path in paths:
                try:
                    modified_ns, size = adapter.stamp(path)
                except FileNotFoundError:
                    continue
                except OSError as error:
                    problems.append(Problem(path, "", f"cannot be read ({error.strerror})"))
                    continue
                if not since_ns or modified_ns >= since_ns:
                    jobs.append(ReadJob(adapter, path, modified_ns, size))
        if location.is_new():  # so the workers can start before SQLAlchemy is imported
            return cls(location, jobs, jobs, {}, problems)
        return cls(location, jobs, *_compare_with_ledger(jobs, location), problems)

    def count_unread_bytes(self) -> int:
        """Return the number of bytes left to read in the changed files."""
        return sum(job.count_unread_bytes() for job in self.changed_jobs)

    def iter_format_problems(self, updated_sources: Mapping[str, SourceRow]) -> Iterator[Problem]:
        """Yield a problem for each agent whose format may have changed, given this import's `updated_sources`.

        Otherwise a change of format would look like inactivity, in this report and in later ones.
        """
        unparsed_sources = self.unparsed_sources | {
            key: source for key, source in updated_sources.items() if not source.events
        }
        for agent in sorted({source.agent for source in unparsed_sources.values()}):
            agent_jobs = sorted(
                (job for job in self.all_jobs if job.adapter.id == agent), key=attrgetter("modified_ns"), reverse=True
            )
            unparsed_jobs = [
                job._replace(stored_source=unparsed_sources[job.key])
                for job in agent_jobs
                if job.key in unparsed_sources
            ]
            if problem := _find_drift(agent_jobs[0], unparsed_jobs):
                yield problem
            elif len(unparsed_jobs) == len(agent_jobs) and any(
                job.size if job.key in updated_sources else _has_records(job) for job in unparsed_jobs
            ):
                label = agent_jobs[0].adapter.label
                message = f"{len(agent_jobs)} {label} file(s) found, none understood; its format may have changed"
                yield Problem(os.path.dirname(agent_jobs[0].path), "", message)


def _find_drift(newest_job: ReadJob, unparsed_jobs: list[ReadJob]) -> Problem | None:
    """Return a problem for the first of an agent's `unparsed_jobs` that has drifted and is recent for `newest_job`."""
    for job in unparsed_jobs:
        if newest_job.modified_ns - job.modified_ns > _DRIFT_RETENTION_NS:
            break
        cursor, drift = job.load_progress()
        is_unparsed = (
            job.modified_ns == newest_job.modified_ns
            and cursor.line >= _MIN_UNPARSED_LINES
            and job.adapter.expects_usage(job.path, cursor)
        )
        if reason := drift.problem or (is_unparsed and "none of its records is understood"):
            message = f"{reason}. {job.adapter.label}'s format may have changed, so usage may be missing."
            return Problem(job.path, "", f"{message} Update agentobs.")
    return None


def _has_records(job: ReadJob) -> bool:
    """Return whether the file of `job` has any records. The empty database of an unused agent needs no warning."""
    return bool((job.stored_source and job.stored_source.bad_records) or job.load_cursor().line)


def _compare_with_ledger(jobs: list[ReadJob], location: Location) -> tuple[list[ReadJob], dict[str, SourceRow]]:
    with open_ledger(location).begin_read() as transaction:
        if len(jobs) > _MAX_KEYED_LOOKUPS:
            file_versions = sources.fetch_parsed_file_versions(transaction)
            jobs = [job for job in jobs if file_versions.get(job.key) != job.file_version]
        stored_sources = sources.fetch_sources(transaction, [job.key for job in jobs])
    changed_jobs, unparsed_sources = [], {}
    for job in jobs:
        if (source := stored_sources.get(job.key)) is None or source.stamp != job.file_version:
            changed_jobs.append(job._replace(stored_source=source))
        elif not source.events:
            unparsed_sources[source.key] = source
    return changed_jobs, unparsed_sources
