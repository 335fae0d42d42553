"""Loading of sources.json, which defines agents without code and adds root directories to existing agents."""

import re
from pathlib import Path
from typing import Literal

import attrs

from agentobs._util import config, paths
from agentobs.adapters.field_mapping import FieldMapping, MappedAdapter
from agentobs.errors import ConfigError
lazy from agentobs.adapters import Registry


@attrs.frozen(kw_only=True)
class SourceEntry:
    """Entry of sources.json that defines an agent if it has `fields`, and otherwise adds `roots` to the agent `id`."""

    id: str
    roots: tuple[str, ...]
    label: str = ""
    file_suffix: str = ".jsonl"
    status: Literal["verified", "unverified"] = "unverified"
    note: str = ""
    input_includes_cache: bool = False
    fields: FieldMapping = FieldMapping()

    def __attrs_post_init__(self) -> None:
        if not re.fullmatch(r"[^\s:]+", self.id):
            raise ConfigError(
                f"id must be non-empty and contain no space or colon, got {self.id!r}",
                place="id",
                fix='Use one such as "my-agent".',
            )
        if not self.roots or not all(root.strip() for root in self.roots):
            raise ConfigError(
                f"roots must list at least one non-empty path, got {list(self.roots)!r}",
                place="roots",
                fix='Use a list such as ["~/.my-agent/logs"].',
            )
        try:
            self.resolve_roots()
        except RuntimeError:
            raise ConfigError(
                f"roots refers to the home directory of an unknown user: {list(self.roots)!r}",
                place="roots",
                fix="Use ~/ for your own.",
            ) from None

    def resolve_roots(self) -> list[Path]:
        return [Path.home() / Path(root.strip()).expanduser() for root in self.roots]


def get_sources_path() -> Path:
    return paths.get_config_directory() / "sources.json"


def register_sources(registry: Registry) -> None:
    file = get_sources_path()
    try:
        content = config.read_json(file)
        entries = [] if content is None else _extract_entries(content, file)
    except ConfigError as error:
        registry.problems.append(error)
        return
    for index, entry in enumerate(entries):
        location = f"sources[{index}]"
        try:
            _register_source(
                registry, config.structure_value(entry, SourceEntry, file=file, location=location), file, location
            )
        except ConfigError as error:
            registry.problems.append(error)


def _extract_entries(content: object, file: Path) -> list[object]:
    if isinstance(content, dict):
        source_lists = [
            value for key, value in content.items() if config.normalize_key(key) == "sources" and key[0] not in "_$"
        ]
        if len(source_lists) == 1 and isinstance(source_lists[0], list):
            return source_lists[0]
    raise ConfigError("has no list of sources", file=file, fix='Write it as {"sources": [{"id": ...}]}.')


def _register_source(registry: Registry, source: SourceEntry, file: Path, location: str) -> None:
    existing_adapter, fields = registry.find(source.id), source.fields
    if fields == FieldMapping() and existing_adapter:
        return existing_adapter.add_roots(source.resolve_roots())
    if fields == FieldMapping():
        fix = f'Add "fields" to define it, or name a known agent. {config.suggest_choice(source.id, registry.adapters)}'
        raise ConfigError(f'there is no agent "{source.id}" to add roots to', file=file, place=location, fix=fix)
    if not (fields.input_tokens or fields.output_tokens or fields.cost or fields.tool_name):
        fix = "Map at least one of inputTokens, outputTokens, cost and toolName."
        raise ConfigError("nothing would be counted", file=file, place=f"{location}.fields", fix=fix)
    if existing_adapter and registry.origins[existing_adapter.id] == "sources.json":
        fix = "Give it another id, or list both directories in one entry."
        raise ConfigError(f'the id "{source.id}" is defined twice', file=file, place=location, fix=fix)
    agent = existing_adapter.id if existing_adapter and not registry.is_replaceable(existing_adapter) else source.id
    return registry.add(MappedAdapter(agent, source), "sources.json")
