"""Extraction of edits, test runs, commits and pull requests from a session's events."""

import re
import zlib
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from agentobs import events
from agentobs._util import clock, projects
from agentobs._util.tool_kinds import get_tool_kind
from agentobs.events import Body, Event
from agentobs.outcomes import test_runners
from agentobs.policy.calls import ParsedCall
from agentobs.policy.shell.steps import Step, get_home_directory, to_absolute_path
from agentobs.redaction import summarise

ActionKind = Literal["edit", "test", "test output", "commit", "pull", "mention"]

PULL_URL_PATTERN = re.compile(r"https://[\w.-]{1,253}/[\w.-]{1,100}/[\w.-]{1,100}/pull/[1-9]\d{0,8}\b", re.A)

_MAX_QUOTE_CHARS = 160
_COMMIT_OUTPUT_PATTERN = re.compile(r"^\[([^\s\]]{1,200})[^\]\n]{0,40} ([0-9a-f]{7,40})\] ", re.M)
_COMMIT_FAILURE_PATTERN = re.compile(
    r"^(?:nothing (?:added )?to commit|no changes added|fatal:|error:|- exit code:|husky - )", re.M
)
_BACKGROUND_OUTPUT_PATTERN = re.compile(r"Process running with session|(?:running in|moved to) (?:the )?background")
_POLLING_TOOL_PATTERN = re.compile(r"(?i)(?:bash|task|terminal)_?output|read_(?:bash|powershell)|write_stdin|^wait$")
_PULL_TOOL_PATTERN = re.compile(r"(?i)(?:create|update|merge)_?pull_?request$")
_TEMPORARY_PATH_PATTERN = re.compile(r"(?i)^(?:/private)?/(?:tmp|var|dev)/|/AppData/Local/Temp/")
_ARTIFACT_PATH_PATTERN = re.compile(r"\.(?:log|out|tmp|bak|pyc)$|/\.git/")
_CLIENT_COMMIT_PATTERN = re.compile(r"Commit ([0-9a-f]{7,40}) ")


class Action(NamedTuple):
    """One edit, test run, commit or pull request reference, made by the tool call `key`.

    `has_passed` is `None` for a test run with no visible result. `subject` is a pull request URL or a commit branch.
    `file_digests` are values of `hash_filename`. `is_outside_cwd` marks an edit outside the session's directory.
    """

    kind: ActionKind
    timestamp_ms: int
    key: str
    text: str = ""
    has_passed: bool | None = None
    subject: str = ""
    file_digests: tuple[int, ...] = ()
    is_outside_cwd: bool = False


def hash_filename(path: str) -> int:
    """Return the CRC-32 of the base name of `path`, to match edits with git's changes without storing the path."""
    return zlib.crc32(path.replace("\\", "/").rpartition("/")[2].encode(errors="replace"))


class ExtractedActions(NamedTuple):
    """Result of an `ActionExtractor` for one file.

    `unfinished_calls` has the key, timestamp in milliseconds, tool name and input of each call without a result.
    """

    cwd: str | None
    actions: list[Action]
    finished_keys: set[str]
    unfinished_calls: list[tuple[str, int, str, Any]]
    is_result_pending: bool


class ActionExtractor:
    """Accumulator of the actions in one session's events; `finished_keys` has the key of each call that ended."""

    def __init__(self, cwd: str | None = None) -> None:
        self.cwd = cwd
        self.actions: list[Action] = []
        self.finished_keys: set[str] = set()
        self._pending_calls: dict[str, events.ToolCall] = {}
        self._unfinished_calls: list[tuple[str, int, str, Any]] = []
        self._is_result_pending = False
        self._timestamp_ms = 0

    def add_event(self, event: Event) -> None:
        if isinstance(event, events.ToolCall):
            self._pending_calls[event.key] = event
        elif isinstance(event, events.ToolResult):
            if (call := self._pending_calls.pop(event.key, None)) and event.key not in self.finished_keys:
                self.add_call(
                    event.key, self._advance_timestamp(event), call.name, call.input, event.status, event.output
                )
        elif isinstance(event, events.SessionInfo):
            self.cwd = self.cwd or event.cwd
        elif isinstance(event, events.FileEdit):
            self._add_edit(
                event.key,
                self._advance_timestamp(event),
                [to_absolute_path(event.path, self.cwd or "/", get_home_directory())],
                is_edit_tool=True,
            )
        elif isinstance(event, events.Prompt) and not event.thread:
            urls = PULL_URL_PATTERN.findall(event.text.text())[:5]
            self.actions += (Action("mention", self._advance_timestamp(event), "", subject=url) for url in urls)
        elif isinstance(event, events.Context) and event.label in ("client message", "command"):
            self._add_client_message(self._advance_timestamp(event), event.text.text())

    def export_actions(self) -> ExtractedActions:
        unfinished_calls = [
            (key, self._advance_timestamp(call), call.name, call.input.value())
            for key, call in self._pending_calls.items()
        ]
        return ExtractedActions(self.cwd, self.actions, self.finished_keys, unfinished_calls, self._is_result_pending)

    def merge_actions(self, file_result: ExtractedActions) -> None:
        """Merge the actions of `file_result`; a call that appears in two files counts once."""
        self.cwd = self.cwd or file_result.cwd
        self.actions += (
            action for action in file_result.actions if not (action.key and action.key in self.finished_keys)
        )
        self.finished_keys |= file_result.finished_keys
        self._unfinished_calls += file_result.unfinished_calls
        self._is_result_pending |= file_result.is_result_pending

    def add_unfinished_calls(self) -> None:
        """Add the merged calls that have no result, for an agent that logs calls but never their results."""
        for key, timestamp_ms, tool_name, tool_input in self._unfinished_calls:
            if key not in self.finished_keys:
                self.add_call(key, timestamp_ms, tool_name, Body(tool_input), None, Body())

    def add_call(
        self,
        key: str,
        timestamp_ms: int,
        tool_name: str,
        tool_input: Body,
        status: str | None,
        output: Body,
        *,
        is_truncated: bool = False,
    ) -> None:
        """Extract the actions of one tool call.

        `status` is `None` if it was never recorded. If `is_truncated`, `output` is only the start of the output.
        """
        self.finished_keys.add(key)
        kind = get_tool_kind(tool_name)
        if status not in ("success", "error", None):
            return
        if kind in ("write", "edit") and status != "error":
            call = self._parse_call(tool_name, tool_input)
            files = [file for step in call.steps for file in step.files]
            if files:
                self._add_edit(
                    key, timestamp_ms, [path for path, access in files if access != "read"], is_edit_tool=True
                )
            else:
                self.actions.append(Action("edit", timestamp_ms, key))
        elif kind == "shell":
            self._add_shell_actions(
                key, timestamp_ms, self._parse_call(tool_name, tool_input), status, output, is_truncated
            )
        elif status == "success" and _PULL_TOOL_PATTERN.search(tool_name):
            self.actions += (
                Action("pull", timestamp_ms, key, subject=url) for url in PULL_URL_PATTERN.findall(output.text())[:1]
            )
        elif _POLLING_TOOL_PATTERN.search(tool_name):
            self._add_deferred_result(key, timestamp_ms, output, is_truncated)

    def _advance_timestamp(self, event: Event) -> int:
        self._timestamp_ms = clock.to_valid_ms(event.at, self._timestamp_ms)
        return self._timestamp_ms

    def _parse_call(self, tool_name: str, tool_input: Body) -> ParsedCall:
        call = ParsedCall(tool_name, tool_input.value() or {}, self.cwd or "/", None)
        call.scan_arguments(None)
        return call

    def _add_edit(self, key: str, timestamp_ms: int, paths: list[str], *, is_edit_tool: bool) -> None:
        """Add an edit of `paths`, ignoring plans, notes and temporary files."""
        directory = to_absolute_path(self.cwd or "/", "/", get_home_directory())

        def is_relevant(path: str) -> bool:
            if self.cwd and projects.contains_path(directory, path):
                return is_edit_tool or not _ARTIFACT_PATH_PATTERN.search(path)
            return is_edit_tool and not (
                _TEMPORARY_PATH_PATTERN.search(path) or path.startswith(f"{get_home_directory()}/.")
            )

        if relevant_paths := list(filter(is_relevant, paths)):
            display_path = summarise(relevant_paths[0].removeprefix(f"{directory}/"), _MAX_QUOTE_CHARS)
            is_outside_cwd = not any(projects.contains_path(directory, path) for path in relevant_paths)
            self.actions.append(
                Action(
                    "edit",
                    timestamp_ms,
                    key,
                    display_path,
                    file_digests=tuple(map(hash_filename, relevant_paths)),
                    is_outside_cwd=is_outside_cwd,
                )
            )

    def _add_shell_actions(
        self, key: str, timestamp_ms: int, call: ParsedCall, status: str | None, output: Body, is_truncated: bool
    ) -> None:
        test_steps = [step for step in call.steps if test_runners.is_test_run(step)]
        commit_index = None
        for step in call.steps:
            if test_steps and step is test_steps[-1]:
                self._add_test_run(key, timestamp_ms, call, test_steps, status, output.text(), is_truncated)
            elif _is_commit(step):
                if commit := _parse_commit(key, timestamp_ms, call, step, status, output.text()):
                    self.actions.append(commit)
                    commit_index = len(self.actions)
            elif step.program == "gh" and step.args[:1] == ["pr"] and _is_pull_request_action(step.args[1:2]):
                urls = PULL_URL_PATTERN.findall(" ".join(step.args[2:3])) or PULL_URL_PATTERN.findall(output.text())
                self.actions += (Action("pull", timestamp_ms, key, subject=url) for url in urls[-1:])
            elif step not in test_steps and step.program != "git" and "@build-output" not in step.facts:
                written_paths = [path for path, access in step.files if access in ("write", "delete")]
                if not (test_steps and step.program == "tee") and (commit_index is None or step.program != "rm"):
                    self._add_edit(key, timestamp_ms, written_paths, is_edit_tool=False)
        if not test_steps:
            self._add_deferred_result(key, timestamp_ms, output, is_truncated)

    def _add_test_run(
        self,
        key: str,
        timestamp_ms: int,
        call: ParsedCall,
        test_steps: list[Step],
        status: str | None,
        output: str,
        is_truncated: bool,
    ) -> None:
        if test_runners.is_empty_run(output):
            return
        has_multiple_runs = len({id(list(_walk_ancestors(step))[-1]) for step in test_steps}) > 1
        summary = test_runners.parse_summary(output, last_only=has_multiple_runs)
        operators = _find_trailing_operators(call, test_steps[-1])
        has_passed = None
        if (summary and not summary.has_passed) or (status == "error" and not operators):
            has_passed = False
        elif _BACKGROUND_OUTPUT_PATTERN.search(output[:300]):
            has_passed = None
        elif (summary and not is_truncated) or (status == "success" and _is_failure_propagated(operators)):
            has_passed = True
        elif status == "error" and _is_failure_propagated(operators) and not is_truncated:
            has_passed = (
                _COMMIT_OUTPUT_PATTERN.search(output) is not None
            )  # a commit implies that a later command failed
        self._is_result_pending = has_passed is None
        command = summarise(" ".join([test_steps[-1].program, *test_steps[-1].args[:1]]), 40)
        result_text = summary.line if summary and summary.has_passed == has_passed else _EXIT_DESCRIPTIONS[has_passed]
        self.actions.append(
            Action("test", timestamp_ms, key, f"{command}: {summarise(result_text, _MAX_QUOTE_CHARS)}", has_passed)
        )

    def _add_deferred_result(self, key: str, timestamp_ms: int, output: Body, is_truncated: bool) -> None:
        """Add the test result in `output` if an earlier run was sent to the background or redirected to a file."""
        if (
            self._is_result_pending
            and (summary := test_runners.parse_summary(output.text()))
            and not (is_truncated and summary.has_passed)
        ):
            self._is_result_pending = False
            self.actions.append(
                Action("test output", timestamp_ms, key, summarise(summary.line, _MAX_QUOTE_CHARS), summary.has_passed)
            )

    def _add_client_message(self, timestamp_ms: int, text: str) -> None:
        """Extract actions from `text`, logged by a client such as Aider that commits and runs tests without tools."""
        if match := _CLIENT_COMMIT_PATTERN.match(text):
            self.actions.append(Action("commit", timestamp_ms, "", match[1]))
        elif (command := re.sub(r"^(?:/run |/test |!|Running )", "", text)) != text:
            self._add_shell_actions(
                "", timestamp_ms, self._parse_call("bash", Body({"command": command})), None, Body(), False
            )
        else:
            self._add_deferred_result("", timestamp_ms, Body(text), False)


_EXIT_DESCRIPTIONS = {True: "it exited with 0", False: "it exited with an error", None: "its result is not visible"}


def _is_pull_request_action(subcommand: list[str]) -> bool:
    return subcommand in (["create"], ["edit"], ["merge"], ["ready"], ["checkout"])


def _is_commit(step: Step) -> bool:
    if step.program not in ("git", "hg", "jj", "svn") or not {"--dry-run", "--help", "-h"}.isdisjoint(step.args):
        return False
    argument_pairs = zip(["", *step.args], step.args, strict=False)
    operands = (
        arg
        for previous_arg, arg in argument_pairs
        if arg[:1] != "-" and previous_arg not in ("-C", "-c", "--git-dir", "--work-tree")
    )
    return next(operands, "") == "commit"


def _parse_commit(
    key: str, timestamp_ms: int, call: ParsedCall, step: Step, status: str | None, output: str
) -> Action | None:
    if commit_matches := _COMMIT_OUTPUT_PATTERN.findall(output):
        branch, sha = commit_matches[-1]
        return Action("commit", timestamp_ms, key, sha, subject="" if branch == "detached" else branch)
    if status != "error" and (
        _is_failure_propagated(_find_trailing_operators(call, step)) or not _COMMIT_FAILURE_PATTERN.search(output)
    ):
        return Action("commit", timestamp_ms, key)
    return None


def _walk_ancestors(step: Step | None) -> Iterator[Step]:
    while step:
        yield step
        step = step.parent


def _find_trailing_operators(call: ParsedCall, step: Step) -> str:
    """Return the operators (`&&`, `|`, `;` and others) that join `step` to the later commands of `call`."""
    source_step = next(
        (ancestor for ancestor in _walk_ancestors(step) if ancestor.text and ancestor.text in call.text), None
    )
    if source_step is None:
        return ";"
    remainder = call.text.rpartition(source_step.text)[2]
    later_steps = call.steps[call.steps.index(step) + 1 :]
    for later_step in sorted(later_steps, key=lambda later_step: -len(later_step.text))[:50]:
        remainder = remainder.replace(later_step.text, "c", 1) if later_step.text else remainder
    remainder = re.sub(r"\\\n|(?<=&&)\s+|\d?>&\d|&>", "", remainder).strip().rstrip(";")
    operators = "".join(re.findall(r"[|&;\n]", remainder))
    return re.sub(r"(?<!\|)\|(?!\|)", "&&", operators) if "pipefail" in call.text else operators


def _is_failure_propagated(operators: str) -> bool:
    """Return whether a command followed by `operators` fails the whole command line when it fails."""
    return not operators.replace("&&", "")
