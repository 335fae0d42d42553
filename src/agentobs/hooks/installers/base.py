"""Base classes for installing hooks, either as entries in an agent's settings file or as dedicated files."""

import contextlib
import json
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import attrs

from agentobs._util.files import write_atomic
from agentobs.errors import ConfigError
from agentobs.hooks import dialects
from agentobs.hooks.installers import commands, settings_file
from agentobs.hooks.installers.settings_file import Settings


@attrs.frozen(kw_only=True)
class Change:
    """Result of installing or removing one agent's hooks.

    If `problem` is set, nothing was changed. `step` describes an action that the user must still take.
    """

    agent: str
    label: str
    file: Path
    changed: bool = False
    backup: Path | None = None
    replaced_klars: bool = False
    step: str = ""
    problem: str = ""


class HookInstaller(ABC):
    """Installer of one agent's hooks, for the user or for one `project` directory."""

    agent: str
    trust_instructions = ""
    supports_projects = True

    def __init__(self, project: Path | None = None) -> None:
        self.project = project
        self.dialect = dialects.get_dialect(self.agent)

    @property
    @abstractmethod
    def config_directory(self) -> Path:
        """The agent's configuration directory for this user."""

    @property
    @abstractmethod
    def hooks_file(self) -> Path:
        """The path of the file that contains the hooks."""

    @abstractmethod
    def render_preview(self) -> str:
        """Return the text that installation adds, for manual installation."""

    @abstractmethod
    def install_hooks(self) -> Change: ...

    @abstractmethod
    def uninstall_hooks(self) -> Change: ...

    @abstractmethod
    def get_installed_commands(self) -> dict[str, str]:
        """Return the installed agentobs command for each event that has one."""

    def is_trusted(self) -> bool | None:
        """Return whether the agent trusts the hooks, or `None` if it does not require trust."""
        return None

    def find_disabling_setting(self, project: Path) -> str:
        """Return the location of a setting that disables hooks for sessions in `project`, or an empty string."""
        return ""

    def is_outdated(self) -> bool:
        """Return whether the installed code differs from this version's, in which case the agent may not load it."""
        return False

    def list_profiles(self, *, include_unselected: bool = False) -> list[HookInstaller]:
        """Return an installer for each configuration directory that the environment selects.

        `include_unselected` adds the agent's other configuration directories that can be detected.
        """
        return [self]

    def get_install_command(self) -> str:
        """Return the command line with which the user installs these hooks."""
        return f"agentobs init --project {shlex.quote(str(self.project))}" if self.project else "agentobs init"

    def has_managed_hooks(self) -> bool:
        return is_managed_file(self.hooks_file)

    def build_change(self, **fields: Any) -> Change:
        return Change(agent=self.agent, label=self.dialect.label, file=self.hooks_file, **fields)


class SettingsInstaller(HookInstaller):
    """Installer that edits the `hooks` mapping in an agent's settings file.

    `hooks` maps each event to a list of entries or, if `is_grouped`, to a list of groups that each hold such a list.
    """

    is_grouped = True
    allows_comments = False  # hooks in a file that the agent cannot parse would never run
    preserves_indices = False  # true if the agent's trust records identify hooks by index

    def build_entry(self, event_name: str) -> Settings:
        return {
            "type": "command",
            "command": commands.build_native_command(self.dialect, event_name),
            "timeout": commands.TIMEOUT_SECONDS,
        }

    def wrap_settings(self, document: Settings) -> Settings:
        """Return the mapping whose `hooks` key holds the hooks in `document`, the content of `hooks_file`."""
        return document

    def add_entries(self, settings: Settings) -> None:
        for event_name in self.dialect.stages_by_event:
            items, entry = self._get_event_items(settings, event_name), self.build_entry(event_name)
            new_item = {"hooks": [entry]} if self.is_grouped else entry
            managed_items = [
                item for item in items if (entries := self._get_entries(item)) and all(map(is_managed_entry, entries))
            ]
            if managed_items:
                items[items.index(managed_items[0])] = new_item
            else:
                items.append(new_item)
            self._remove_matching(items, is_managed_entry, exclude=entry)
        self._remove_from_all_events(settings, _is_klars_entry)

    def remove_entries(self, settings: Settings) -> None:
        self._remove_from_all_events(settings, is_managed_entry)

    def render_preview(self) -> str:
        document: Settings = {}
        self.add_entries(self.wrap_settings(document))
        return json.dumps(document, indent=2, ensure_ascii=False)

    def install_hooks(self) -> Change:
        has_klars_hooks = any(_is_klars_entry(entry) for *_, entry in self.iter_entries())
        return attrs.evolve(self._apply_edit(self.add_entries), replaced_klars=has_klars_hooks)

    def uninstall_hooks(self) -> Change:
        return self._apply_edit(self.remove_entries) if self.has_managed_hooks() else self.build_change()

    def get_installed_commands(self) -> dict[str, str]:
        return {
            event_name: str(entry["command"])
            for event_name, _, _, entry in self.iter_entries()
            if is_managed_entry(entry)
        }

    def iter_entries(self) -> Iterator[tuple[str, int, int, Any]]:
        """Yield the event name, group index, entry index and entry of every hook, including other tools' hooks."""
        document = settings_file.read_settings(self.hooks_file, allow_comments=self.allows_comments)
        hooks = self.wrap_settings(document).get("hooks")
        for event_name, items in hooks.items() if isinstance(hooks, dict) else ():
            for group_index, item in enumerate(items if isinstance(items, list) else ()):
                yield from (
                    (event_name, group_index, entry_index, entry)
                    for entry_index, entry in enumerate(self._get_entries(item))
                )

    def _apply_edit(self, edit: settings_file.SettingsEdit) -> Change:
        content = settings_file.render_edited_settings(
            self.hooks_file, lambda document: edit(self.wrap_settings(document)), allow_comments=self.allows_comments
        )
        if content is None:
            return self.build_change()
        return self.build_change(changed=True, backup=settings_file.save_with_backup(self.hooks_file, content))

    def _get_event_items(self, settings: Settings, event_name: str) -> list[Any]:
        container: Any = settings
        for key, expected_type in (("hooks", dict), (event_name, list)):
            if container.get(key) is None:
                container[key] = expected_type()
            if not isinstance(container := container[key], expected_type):
                raise ConfigError(
                    f"expected {'a list' if expected_type is list else 'an object'}", file=self.hooks_file, place=key
                )
        return container  # type: ignore[no-any-return]

    def _get_entries(self, item: Any) -> list[Any]:
        if not self.is_grouped:
            return [item]
        return entries if isinstance(item, dict) and isinstance(entries := item.get("hooks"), list) else []

    def _remove_matching(
        self, items: list[Any], should_remove: Callable[[object], bool], exclude: object = None
    ) -> bool:
        has_removed = False
        for index in reversed(range(len(items))):
            entries = self._get_entries(items[index])
            remaining_entries = [entry for entry in entries if entry is exclude or not should_remove(entry)]
            if len(remaining_entries) < len(entries):
                has_removed, entries[:] = True, remaining_entries
                if not entries and not (self.preserves_indices and index < len(items) - 1):
                    del items[index]
        return has_removed

    def _remove_from_all_events(self, settings: Settings, should_remove: Callable[[object], bool]) -> None:
        if isinstance(hooks := settings.get("hooks"), dict) and hooks:
            for event_name, items in list(hooks.items()):
                if isinstance(items, list) and self._remove_matching(items, should_remove) and not items:
                    del hooks[event_name]
            if not hooks and not self.preserves_indices:
                del settings["hooks"]


class FileInstaller(HookInstaller):
    """Installer that writes files containing only agentobs hooks."""

    @abstractmethod
    def render_files(self) -> dict[Path, str]:
        """Return the text of each file by path. `hooks_file` is last, because writing it enables the hooks."""

    def render_preview(self) -> str:
        return self.render_files()[self.hooks_file].rstrip()

    def install_hooks(self) -> Change:
        contents_by_path = {file: text.encode(errors="backslashreplace") for file, text in self.render_files().items()}
        if third_party_files := [file for file in contents_by_path if self._is_third_party_file(file)]:
            raise ConfigError("was not written by agentobs", file=third_party_files[0], fix="Move or rename it.")
        outdated_files = [
            file for file, content in contents_by_path.items() if not file.exists() or file.read_bytes() != content
        ]
        for file in outdated_files:
            write_atomic(file, contents_by_path[file])
        return self.build_change(changed=bool(outdated_files))

    def uninstall_hooks(self) -> Change:
        if not self.has_managed_hooks():
            return self.build_change()
        for file in reversed(self.render_files()):
            if self._is_third_party_file(file):
                continue
            file.unlink(missing_ok=True)
            if "agentobs" in (file.parent.name, file.parent.parent.name):
                with contextlib.suppress(OSError):
                    file.parent.rmdir()
        return self.build_change(changed=True)

    def _is_third_party_file(self, file: Path) -> bool:
        """Return whether `file` should contain the hook command, unlike a manifest, but has other content."""
        is_hook_file = commands.is_managed_command(self.render_files()[file])
        return is_hook_file and file.exists() and file.stat().st_size > 0 and not is_managed_file(file)


def is_managed_file(file: Path) -> bool:
    try:
        return commands.COMMAND_MARKER.encode() in file.read_bytes()
    except OSError:
        return False


def is_managed_entry(entry: object) -> bool:
    return isinstance(entry, dict) and commands.is_managed_command(entry.get("command"))


def _is_klars_entry(entry: object) -> bool:
    return isinstance(entry, dict) and commands.is_klars_command(entry.get("command"))
