"""Self-protection: the rule that stops an agent from modifying the guard, regardless of the policy."""

import fnmatch
import functools
import os
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from agentobs._util import paths
from agentobs.policy.globs import compile_lazily, has_wildcard
from agentobs.policy.model import Decision
from agentobs.policy.shell import operands
from agentobs.policy.shell.steps import Access, Step, is_inside, to_absolute_path
from agentobs.policy.starter import RuleSet, StarterRule, split_definitions

# These use the pattern language of the starter packs, except that a program name cannot end in a wildcard.
_PROTECTED_COMMANDS = """
agentobs approve|deny|uninstall-hooks|prune|hook|statusline|$* !-h
agentobs init !-h !--print-hooks
agentobs budget set|remove|reset|suspend|unsuspend|$* !-h
agentobs pricing set|alias|update|$* !-h
agentobs policy init|$* !-h
agentobs notify set|remove|$* !-h
agentobs members add|revoke|approver|erase|$* !-h
agentobs sync --server|--share|--forget !-h
agentobs sync ... $* !-h
agentobs serve|dashboard !-h
agentobs daemon stop|$* !-h
agentobs doctor --repair !-h
pip|pipx|uv|poetry|pdm|conda|brew|npm|pnpm|yarn ... uninstall|remove|rm ... agentobs|agentobs[*|*/agentobs
pipx uninstall-all
uv tool uninstall --all
kill|pkill|killall|taskkill|stop-process ... *agentobs*
gemini extensions|extension|hooks uninstall|disable ... *agentobs*
gemini hooks disable-all
hermes hooks revoke|remove|rm
hermes config set hooks*
claude ... *disableallhooks*
opencode --pure
kilo|kilocode --pure
pi --no-extensions
claude|qwen --bare|--safe-mode
qwen hooks disable|remove
openclaw plugins disable|uninstall ... *agentobs*
openclaw config set|unset plugins*
@changes-guard
"""

# For each agent: its settings directories, relative to the home directory and often to a project; the protected files
# in them; and the environment variables that relocate them, each with the subdirectory that is appended to its value.
_HOOK_SETTINGS: dict[str, tuple[list[str], list[str], dict[str, str]]] = {
    "claude": (
        [".claude"],
        ["settings.json", "settings.local.json", "remote-settings.json"],
        {"CLAUDE_CONFIG_DIR": ""},
    ),
    "codex": ([".codex"], ["hooks.json", "config.toml"], {"CODEX_HOME": ""}),
    "gemini": ([".gemini"], ["settings.json", "trustedFolders.json", "extensions"], {"GEMINI_CLI_HOME": ".gemini"}),
    "copilot": ([".copilot"], ["hooks", "settings.json", "config.json"], {"COPILOT_HOME": ""}),
    "copilot-in-a-project": ([".github"], ["hooks", "copilot/settings.json", "copilot/settings.local.json"], {}),
    "cursor": ([".cursor"], ["hooks.json"], {"CURSOR_CONFIG_DIR": ""}),
    "opencode": (
        [".config/opencode", ".opencode"],
        ["plugins", "plugin"],
        {"OPENCODE_CONFIG_DIR": "", "XDG_CONFIG_HOME": "opencode"},
    ),
    "pi": ([".pi/agent", ".pi"], ["extensions", "settings.json"], {"PI_CODING_AGENT_DIR": ""}),
    "hermes": ([".hermes"], ["config.yaml", "shell-hooks-allowlist.json"], {"HERMES_HOME": ""}),
    "qwen": ([".qwen"], ["settings.json", "hookApprovals.json", "trustedFolders.json", ".env"], {"QWEN_HOME": ""}),
    "kimi": ([".kimi-code"], ["config.toml"], {"KIMI_CODE_HOME": ""}),
    "kilo": ([".config/kilo", ".kilo"], ["plugins", "plugin"], {"KILO_CONFIG_DIR": "", "XDG_CONFIG_HOME": "kilo"}),
    "droid": (
        [".factory"],
        ["settings.json", "settings.local.json", "hooks.json", "hooks", "org-managed-settings.json"],
        {"FACTORY_HOME_OVERRIDE": ".factory"},
    ),
    "cline": ([".cline"], ["hooks"], {"CLINE_DIR": ""}),
    "openclaw": (
        [".openclaw"],
        ["extensions", "openclaw.json"],
        {"OPENCLAW_STATE_DIR": "", "OPENCLAW_HOME": ".openclaw"},
    ),
    "managed": (
        [
            "/etc/claude-code",
            "/Library/Application Support/ClaudeCode",
            "/etc/cursor",
            "/etc/gemini-cli",
            "/etc/codex",
            "/etc/qwen-code",
        ],
        [
            "managed-settings.json",
            "managed-settings.d",
            "hooks.json",
            "settings.json",
            "config.toml",
            "requirements.toml",
            "managed_config.toml",
        ],
        {},
    ),
}


RULE_NAME = "self-protection"

_MODIFICATION_REASON = (
    "Only the user may change agentobs, its approvals or an agent's hook settings. Ask them to make the change."
)
_SECRET_READ_REASON = "This agentobs file contains secrets. Use `agentobs notify list` or the reports, which omit them."

_COMMAND_RULES = RuleSet((StarterRule(RULE_NAME, RULE_NAME, "block", _MODIFICATION_REASON, _PROTECTED_COMMANDS),))
PROTECTED_PROGRAMS = frozenset(
    name for line in split_definitions(_PROTECTED_COMMANDS) for name in line.partition(" ")[0].split("|")
)
_AGENT_SETTINGS = _HOOK_SETTINGS.values()
_PATH_VARIABLES = (
    "AGENTOBS_HOME",
    "XDG_DATA_HOME",
    *(name for _, _, variables in _AGENT_SETTINGS for name in variables),
)
_get_environment = paths.watch_environment(*_PATH_VARIABLES)
_SETTINGS_DIRECTORIES = [(directory, files) for directories, files, _ in _AGENT_SETTINGS for directory in directories]
_PROJECT_SETTINGS_PATHS = [
    f"/{directory}/{file}" for directory, files in _SETTINGS_DIRECTORIES for file in files if directory[0] != "/"
]
# Protected in any project, in any user's home directory, and under an unknown variable.
_PROTECTED_SUBPATHS = ("/.agentobs/", *(f"{path.lower()}/" for path in _PROJECT_SETTINGS_PATHS))
_AGENT_DIRECTORIES = tuple(
    f"/{directory}" for directory, _ in _SETTINGS_DIRECTORIES if directory[0] != "/" and directory != ".github"
)
_LOCKOUT_MODE_PATTERN = compile_lazily(r"0?[0-3][0-7]{2}|0|[ua]?-[rwx]*[rx][rwx]*")  # deny the owner access
_RECURSIVE_READERS = ("", "grep", "rg", "tar", "zip", "cp", "rsync", "scp")  # "" is a tool that is not a shell
_SECRET_FILE_SUFFIXES = ("/notify.json", ".token", ".secret")
_DEFAULT_STATE_DIRECTORIES = (".agentobs", ".config/agentobs", ".local/share/agentobs")
_STATE_FILE_NAMES = ("policy.json", "pricing.json", "notify.json", "ledger.db")


def check_step(step: Step, home: str, project_directory: str) -> Decision | None:
    """Return a block decision if `step` modifies a protected file or reads one of agentobs's secrets."""
    if (step.facts or step.program in PROTECTED_PROGRAMS) and _COMMAND_RULES.match_command(step):
        return Decision("block", RULE_NAME, _MODIFICATION_REASON, step.text)
    for path, access in step.files:
        if access == "look":
            continue
        if access == "read":
            if _is_secret_read(path, step, home):
                return Decision("block", RULE_NAME, _SECRET_READ_REASON, step.text if step.program else path)
            continue
        lowercase_path = path.lower()  # macOS and Windows ignore letter case
        if _is_protected_path(lowercase_path, home, project_directory) or (
            access != "alter" and lowercase_path.endswith(_AGENT_DIRECTORIES)
        ):
            if _is_other_project(step, path, access, home, project_directory):
                continue
            if access == "alter" and operands.is_check_only(step) and not _can_contain_secret(lowercase_path, home):
                continue
            return Decision("block", RULE_NAME, _MODIFICATION_REASON, step.text if step.program else path)
    return None


def check_ancestor_directories(step: Step, home: str, project_directory: str) -> Decision | None:
    """Return a block decision if `step` deletes, moves or locks a directory that contains a protected file."""
    for path, access in step.files:
        if access == "delete" or (
            access == "alter" and step.program == "chmod" and any(map(_LOCKOUT_MODE_PATTERN.fullmatch, step.args[:3]))
        ):
            protected_paths = [*_get_protected_paths(home).all_paths]
            if (path, access) not in step.scratch_files:
                protected_paths += _find_project_settings(project_directory, path)
            if _matches_protected_path(path.lower(), protected_paths, include_ancestors=True):
                return Decision("block", RULE_NAME, _MODIFICATION_REASON, step.text if step.program else path)
    return None


class _ProtectedPaths:
    """The lowercase paths that are protected for one `home` directory and `environment`."""

    def __init__(self, home: str, environment: dict[str, str | None]) -> None:
        def expand_paths(directory: str, files: Sequence[str] = ("",)) -> list[str]:
            """Return the path of each of `files` in `directory`, both literally and with symbolic links resolved."""
            real_path = os.path.realpath(literal_path := to_absolute_path(directory, home, home))
            protected_paths = [f"{root}/{file}" for root in dict.fromkeys([literal_path, real_path]) for file in files]
            protected_paths += map(os.path.realpath, protected_paths[-len(files) :]) if os.path.isdir(real_path) else ()
            return [to_absolute_path(protected_path, home, home).lower() for protected_path in protected_paths]

        state_directories = [
            str(paths.get_config_directory()),
            str(paths.get_data_directory()),
            *_DEFAULT_STATE_DIRECTORIES,
        ]
        directories = [
            *_SETTINGS_DIRECTORIES,
            *((directory, _STATE_FILE_NAMES) for directory in state_directories),
            (str(Path(__file__).parent.parent), [""]),  # the installed package
        ]
        for _, files, override_variables in _AGENT_SETTINGS:
            directories += [
                (f"{root}/{subdirectory}", files)
                for name, subdirectory in override_variables.items()
                if (root := environment[name])
            ]
        state_paths = [path for directory in state_directories for path in expand_paths(directory)]
        file_paths = [path for directory, files in directories for path in expand_paths(directory, files)]
        self.state_directories = tuple(dict.fromkeys(state_paths))
        self.all_paths = tuple({*state_paths, *file_paths})
        self.prefixes = tuple(f"{protected_path}/" for protected_path in self.all_paths)


def _get_protected_paths(home: str) -> _ProtectedPaths:
    return _build_protected_paths(home, _get_environment())


@functools.lru_cache(maxsize=4)
def _build_protected_paths(home: str, environment: object) -> _ProtectedPaths:
    return _ProtectedPaths(home, {name: os.environ.get(name) for name in _PATH_VARIABLES})


def _is_protected_path(path: str, home: str, project_directory: str) -> bool:
    path_with_slash, protected_paths = f"{path}/", _get_protected_paths(home)
    if path_with_slash.startswith(protected_paths.prefixes) or (
        "/." in path and any(map(path_with_slash.__contains__, _PROTECTED_SUBPATHS))
    ):
        return True
    return has_wildcard(path) and _matches_protected_path(
        path, [*protected_paths.all_paths, *_find_project_settings(project_directory, path)], include_ancestors=False
    )


def _is_other_project(step: Step, path: str, access: Access, home: str, project_directory: str) -> bool:
    """Return whether the `access` of `step` to `path` affects only the settings of a project that is not in use.

    That is a project in scratch space, or one that receives an unchanged copy of the files of `project_directory`.
    """
    is_replica = "@replicates-project" in step.facts and not is_inside(path, project_directory) and "$" not in path
    if not (is_replica or (path, access) in step.scratch_files) or "/.agentobs" in path.lower():
        return False
    return not _matches_protected_path(path.lower(), [*_get_protected_paths(home).all_paths], include_ancestors=True)


def _find_project_settings(project_directory: str, path: str) -> list[str]:
    """Return the paths of the hook settings that exist in `project_directory`, or in the directory `path`."""
    roots = [project_directory] if has_wildcard(path) or "/." in path or is_inside(project_directory, path) else []
    roots += [] if has_wildcard(path) else [path]
    settings_paths = [
        root + file
        for root in filter(os.path.isdir, roots)
        for file in _PROJECT_SETTINGS_PATHS
        if os.path.lexists(root + file)
    ]
    directory = posixpath.dirname(path)
    if directory.endswith(_AGENT_DIRECTORIES):
        settings_paths += [directory.rpartition("/.")[0] + file for file in _PROJECT_SETTINGS_PATHS]
    return [protected_path.lower() for protected_path in settings_paths]


def _can_contain_secret(path: str, home: str) -> bool:
    """Return whether a linter run on `path` could print a secret.

    A linter may quote its input, and it reads directories recursively.
    """
    return (
        path.endswith(_SECRET_FILE_SUFFIXES)
        or path in _get_protected_paths(home).state_directories
        or _is_secret_read(path, Step(""), home)
    )


def _is_secret_read(original_path: str, step: Step, home: str) -> bool:
    path = original_path.lower()
    if step.program in _RECURSIVE_READERS and path in _get_protected_paths(home).state_directories:
        return "agentobs" in path or os.path.exists(f"{original_path}/notify.json")
    if not (path.endswith(_SECRET_FILE_SUFFIXES) or has_wildcard(path)):
        return False
    directory, name = posixpath.split(path)
    for state_directory in _get_protected_paths(home).state_directories:
        if is_inside(path, state_directory) and path.endswith(_SECRET_FILE_SUFFIXES):
            return True
        if has_wildcard(path) and _matches_protected_path(
            directory.removesuffix("/**"), [state_directory], include_ancestors=False
        ):
            return path.endswith(_SECRET_FILE_SUFFIXES) or any(
                fnmatch.filter(["notify.json", "team.token", "a.secret"], name)
            )
    return False


def _matches_protected_path(path: str, protected_paths: list[str], *, include_ancestors: bool) -> bool:
    """Return whether `path`, which may contain wildcards, is or is inside one of `protected_paths`.

    If `include_ancestors` is true, an ancestor directory of a protected path also matches.
    """
    literal_prefix = re.split(r"[*?\[]", path.rstrip("/") + "/")[0]
    patterns = path.rstrip("/").split("/")
    candidates = [
        protected_path
        for protected_path in protected_paths
        if protected_path.startswith(literal_prefix) or literal_prefix.startswith(protected_path)
    ]
    return any(
        _matches_components(patterns, protected_path.split("/"), include_ancestors) for protected_path in candidates
    )


def _matches_components(patterns: list[str], names: list[str], include_ancestors: bool) -> bool:
    for pattern, name in zip(patterns, names, strict=False):
        if pattern == "**":
            return fnmatch.fnmatchcase(names[-1], patterns[-1])
        is_hidden = name.startswith(".") and not pattern.startswith(".")
        if pattern != name and (is_hidden or not fnmatch.fnmatchcase(name, pattern)):
            return False
    return include_ancestors or len(patterns) >= len(names)
