"""Reading of a working tree's state, with options that prevent the repository from making git run a program."""

import os
import re
from datetime import datetime
lazy import subprocess

import attrs

from agentobs._util import clock
from agentobs.outcomes.actions import hash_filename

_TIMEOUT_SECONDS = 2.0  # for each of the three git commands
_MAX_FILES = 2000
_REMOTE_URL_PATTERN = re.compile(
    r"(?:(?:https?|ssh|git|git\+ssh)://(?:[^/]*@)?([\w.-]+)(?::\d+)?/|(?:[^/@]*@)?([\w-]+\.[\w.-]+)[:/])"
    r"/?((?:[\w.~-]+/)+[\w.-]+?)(?:\.git)?/?(?:[?#].*)?",
    re.A,
)
_FIELDS_BEFORE_PATH = {"1": 8, "u": 10, "?": 1}


def parse_repository(remote_url: str | None) -> str | None:
    """Return `remote_url` as lowercase `host/owner/name` without credentials, or `None` for a local path."""
    match = _REMOTE_URL_PATTERN.fullmatch(remote_url.strip()) if remote_url and len(remote_url) < 1000 else None
    return f"{match[1] or match[2]}/{match[3]}".lower().removeprefix("ssh.") if match else None


@attrs.frozen(kw_only=True)
class GitState:
    """State of a working tree at the time `at`.

    `repository` accepts a remote URL. `committed_at` is the commit time of `head`. `changed` counts modified and
    untracked files. `files` has the digests of their names, or is `None` if unknown; `ignored` has those of ignored
    files.
    """

    at: datetime
    repository: str | None = attrs.field(default=None, converter=parse_repository)
    branch: str | None = None
    head: str | None = None
    committed_at: datetime | None = None
    changed: int = 0
    files: tuple[int, ...] | None = None
    ignored: tuple[int, ...] = ()


def read_git(folder: str | os.PathLike[str]) -> GitState | None:
    """Return the git state of `folder`, or `None` outside a repository or if git is missing, slow or before 2.31."""
    config_overrides = {"core.fsmonitor": "", "core.hooksPath": os.devnull, "agentobs.overridden": "yes"}
    config = _read_config(folder, config_overrides)
    if "agentobs.overridden" not in config:
        return None
    for name in config:
        if name.startswith("filter."):  # `git status` runs the filter command of every modified file
            config_overrides[name] = "false" if name.endswith(".required") else ""
    options = "--porcelain=v2", "--branch", "--no-ahead-behind", "--no-renames", "--ignore-submodules=all", "-uall"
    if (status := _run_git(folder, config_overrides, "status", "-z", "--ignored=matching", *options)) is None:
        return None
    headers, changed_paths, ignored_digests = {}, [], set()
    for entry in status.split("\0"):
        if entry.startswith("# "):
            name, _, value = entry[2:].partition(" ")
            headers[name] = None if value.startswith("(") else value
        elif entry.startswith("! "):
            ignored_digests.add(hash_filename(entry[2:]))
        elif entry[:1] in _FIELDS_BEFORE_PATH:
            changed_paths.append(entry.split(" ", _FIELDS_BEFORE_PATH[entry[0]])[-1])
    head = headers.get("branch.oid")
    commit_time_text = (
        (head and _run_git(folder, config_overrides, "rev-list", "--timestamp", "-1", head, "--")) or ""
    ).partition(" ")[0]
    return GitState(
        at=clock.from_ms(clock.now_ms()),
        repository=_get_remote_url(config, headers.get("branch.head")),
        branch=headers.get("branch.head"),
        head=head,
        committed_at=clock.from_ms(int(commit_time_text) * 1000)
        if re.fullmatch(r"\d{1,10}", commit_time_text)
        else None,
        changed=len(changed_paths),
        files=tuple(sorted(set(map(hash_filename, changed_paths)))) if len(changed_paths) <= _MAX_FILES else None,
        ignored=tuple(sorted(ignored_digests))[:_MAX_FILES],
    )


def read_repository(directory: str) -> str | None:
    """Return the repository to which the checkout in `directory` pushes, without reading its working tree."""
    return parse_repository(_get_remote_url(_read_config(directory, {}), None))


def _get_remote_url(config: dict[str, str], branch: str | None) -> str | None:
    remote_names = config.get(f"branch.{branch}.pushremote"), config.get("remote.pushdefault"), "origin"
    urls = {name: url for name, url in config.items() if name.startswith("remote.") and name.endswith(".url")}
    return next(filter(None, [*(urls.get(f"remote.{name}.url") for name in remote_names), *urls.values()]), None)


def _read_config(directory: str | os.PathLike[str], config_overrides: dict[str, str]) -> dict[str, str]:
    entries = (_run_git(directory, config_overrides, "config", "--list", "-z") or "").split("\0")
    return {name: value for name, _, value in (entry.partition("\n") for entry in entries)}


def _run_git(directory: str | os.PathLike[str], config_overrides: dict[str, str], *git_arguments: str) -> str | None:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    # Disable fetches: a partial clone would fetch missing objects with a program named in its config.
    environment |= {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1", "GIT_CONFIG_COUNT": str(len(config_overrides))}
    for index, (name, value) in enumerate(config_overrides.items()):
        environment |= {f"GIT_CONFIG_KEY_{index}": name, f"GIT_CONFIG_VALUE_{index}": value}
    command = ["git", "--no-pager", "--no-optional-locks", "-C", os.fspath(directory), *git_arguments]
    try:
        process = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS
        )
    except OSError, ValueError, subprocess.TimeoutExpired:
        return None
    return None if process.returncode else os.fsdecode(process.stdout)
