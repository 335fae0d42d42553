"""Read-only discovery of the agents on this machine, and verification that their files can be parsed."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Literal, NamedTuple

import attrs

from agentobs import adapters, events
from agentobs._util import clock
from agentobs._util.formatting import format_error
from agentobs.adapters import Adapter, Cursor, Origin, Registry
from agentobs.ingest.reader import Problem
from agentobs.ingest.watcher import convert_config_error
from agentobs.redaction import PREFIX, summarise

MAX_CHECKED_FILES = 20

_MAX_CHECKED_BYTES = 4 * 2**20
_MAX_LISTED_PROBLEMS = 5
_MAX_SAMPLE_CHARS = 60
_FIELD_NAMES = (
    *("session", "timestamp", "folder", "title", "model"),
    *("input tokens", "output tokens", "cache read tokens", "cache write tokens", "reported cost"),
    *("prompt", "reply", "tool name", "tool input", "tool status", "file edit"),
)

Verdict = Literal["understood", "none understood", "no files"]


@attrs.frozen(kw_only=True)
class Agent:
    """An agent and its files on this machine.

    `verified` means that the adapter was tested against the real client's files. `caveat` describes what those omit.
    """

    id: str
    label: str
    origin: Origin
    verified: bool
    caveat: str
    roots: tuple[str, ...]
    files: int
    recent_files: int
    bytes: int
    last_activity: datetime | None


@attrs.frozen
class Survey:
    """The known agents, and any problems with plugins or settings."""

    days: float | None
    agents: tuple[Agent, ...]
    problems: tuple[Problem, ...]


@attrs.frozen
class Field:
    """A field of the canonical events, with the number of records that have it and one redacted `sample` value."""

    name: str
    found: int
    sample: str | None


@attrs.frozen(kw_only=True)
class Check:
    """The result of verifying one agent's files."""

    agent: Agent
    verdict: Verdict
    files_checked: int
    files_understood: int
    bad_records: int
    fields: tuple[Field, ...]
    problems: tuple[Problem, ...]


@attrs.frozen
class Verification:
    """The result of `verify`.

    `ok` is false if an agent has files and none can be parsed, or if a plugin or sources.json is invalid.
    """

    ok: bool
    agents: tuple[Check, ...]
    problems: tuple[Problem, ...]


class _SourceFile(NamedTuple):
    modified_ns: int
    size: int
    path: str


def survey(agents: Iterable[str] | None = None, *, days: float | None = 30) -> Survey:
    """Return the file statistics of `agents`, by default all of them, without opening any file.

    A file counts as recent if it was modified within `days`.
    """
    registry = adapters.registry()
    agent_summaries = tuple(
        _describe_agent(registry, adapter, _list_files(adapter), days) for adapter in _select_adapters(registry, agents)
    )
    return Survey(days, agent_summaries, tuple(map(convert_config_error, registry.problems)))


def verify(agents: Iterable[str] | None = None) -> Verification:
    """Parse the start of the newest files of `agents`, by default all of them, and report the fields found."""
    registry = adapters.registry()
    checks = tuple(_verify_adapter(registry, adapter) for adapter in _select_adapters(registry, agents))
    is_ok = not registry.problems and all(check.verdict != "none understood" for check in checks)
    return Verification(is_ok, checks, tuple(map(convert_config_error, registry.problems)))


def _select_adapters(registry: Registry, agents: Iterable[str] | None) -> Iterable[Adapter]:
    return dict.fromkeys(map(registry.get, registry.adapters if agents is None else agents))


def _list_files(adapter: Adapter) -> list[_SourceFile]:
    files = []
    for path in adapter.sources():
        with contextlib.suppress(OSError):
            files.append(_SourceFile(*adapter.stamp(path), path))
    return sorted(files, reverse=True)


def _describe_agent(registry: Registry, adapter: Adapter, files: list[_SourceFile], days: float | None) -> Agent:
    since_ns = 0 if days is None else (time.time() - days * 86_400) * 1e9
    return Agent(
        id=adapter.id,
        label=adapter.label,
        origin=registry.origins[adapter.id],
        verified=adapter.verified,
        caveat=adapter.caveat,
        roots=tuple(map(str, adapter.roots())),
        files=len(files),
        recent_files=sum(file.modified_ns >= since_ns for file in files),
        bytes=sum(file.size for file in files),
        last_activity=clock.from_ms(files[0].modified_ns // 10**6) if files else None,
    )


def _verify_adapter(registry: Registry, adapter: Adapter) -> Check:
    files = _list_files(adapter)
    sampled_files = [file for file in files if file.size][:MAX_CHECKED_FILES]
    field_counts = dict.fromkeys(_FIELD_NAMES, 0)
    samples: dict[str, str] = {}
    problems: list[Problem] = []
    parsed_paths: set[str] = set()
    bad_record_count = 0
    for path in (file.path for file in sampled_files):
        try:
            for event in adapter.read(path, Cursor(), limit=_MAX_CHECKED_BYTES):
                if isinstance(event, events.BadRecord):
                    bad_record_count += 1
                    if bad_record_count <= _MAX_LISTED_PROBLEMS:
                        problems.append(Problem(path, event.place, event.problem))
                    continue
                if not isinstance(event, events.Other | events.SessionInfo):
                    parsed_paths.add(path)
                for name, value in _iter_field_values(event):
                    if value:
                        field_counts[name] += 1
                        samples[name] = samples.get(name) or _format_sample(value)
        except Exception as error:  # a locked database or an error in a plugin is reported as a problem
            problems.append(Problem(path, "", f"cannot be read ({summarise(format_error(error), 200)})"))
    return Check(
        agent=_describe_agent(registry, adapter, files, None),
        verdict="understood" if parsed_paths else "none understood" if sampled_files else "no files",
        files_checked=len(sampled_files),
        files_understood=len(parsed_paths),
        bad_records=bad_record_count,
        fields=tuple(Field(name, count, samples.get(name)) for name, count in field_counts.items()),
        problems=tuple(problems),
    )


def _iter_field_values(event: events.Event) -> Iterator[tuple[str, object]]:
    if not isinstance(event, events.Other):
        yield from (("session", event.session), ("timestamp", event.at))
    match event:
        case events.SessionInfo():
            yield from (("folder", event.cwd), ("title", event.title))
        case events.Request(usage=usage):
            yield from (("model", event.model), ("reported cost", event.reported_usd))
            yield from (("input tokens", usage.input), ("output tokens", usage.output))
            yield "cache read tokens", usage.cache_read
            yield "cache write tokens", usage.cache_write + usage.cache_write_1h
        case events.Prompt() | events.Reply():
            yield "prompt" if isinstance(event, events.Prompt) else "reply", event.text.value(PREFIX + 1)
        case events.ToolCall():
            yield from (("tool name", event.name), ("tool input", event.input.value(PREFIX + 1)))
        case events.ToolResult():
            yield "tool status", event.status
        case events.FileEdit():
            yield "file edit", event.path


def _format_sample(value: object) -> str:
    content = value if isinstance(value, dict | list) else str(value)
    return " ".join(summarise(content).split())[:_MAX_SAMPLE_CHARS]
