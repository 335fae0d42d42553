"""Generation of the content of a synthetic session, independent of any agent's file format."""

from random import Random
from typing import Any, NamedTuple

TOPICS_BY_PROJECT = {
    "storefront": "cart checkout coupon catalog order wishlist",
    "billing-api": "invoice refund ledger webhook subscription tax",
    "data-pipeline": "loader schema backfill partition export scheduler",
    "mobile-sync": "conflict queue token snapshot upload device",
    "docs-site": "sidebar search redirect changelog theme",
    "infra": "deploy certificate alarm backup runner",
}
PROJECT_WEIGHTS = (9, 7, 5, 3, 2, 1)

_TASK_TEMPLATES = (
    "Fix the flaky {} test",
    "Add retries to the {} client",
    "Find out why {} requests time out",
    "Split the {} module in two",
    "Add paging to the {} endpoint",
    "Review the {} migration",
    "Speed up the {} query",
    "Handle empty input in the {} parser",
    "Document the {} settings",
    "Move {} jobs to the new queue",
)
_FOLLOW_UP_TEMPLATES = (
    "That still fails on CI. Look at the {} fixture.",
    "Good. Now add a test for the empty {} case.",
    "Keep the old {} behaviour behind a flag.",
    "Run the whole suite and commit if it passes.",
    "Why does {} need the lock at all?",
    "Rename the {} helper and update its callers.",
)
_REASONING_TEMPLATES = (
    "The failure only shows when two workers touch the same {}. I should read the caller before I change anything.",
    "The {} cache is filled before the settings load, which would explain the stale value.",
    "A smaller change will do: the {} check can move up, and the rest stays as it is.",
)
_REPLY_TEMPLATES = (
    "The {} handler read its settings once, at import. It now reads them for each request, and the tests pass.",
    "Done. A {} with no items now returns an empty list, and a new test covers it.",
    "The {} query ran once for each row. One join replaces the loop, and the slow test is quick again.",
)
_COMMAND_TEMPLATES = (
    "pytest -q tests/test_{}.py",
    "git diff --stat",
    "ruff check src",
    "git log --oneline -8",
    "make build",
)
_VERBS = ("load", "validate", "merge", "render", "expire", "retry", "count", "publish", "resolve", "archive")
_SKILLS = ("code-review", "release-notes", "write-tests", "db-migration")
_MCP_TOOLS = ("github__get_pull_request", "github__list_issues", "postgres__query", "sentry__get_issue")
_TOOLS = ("Read", "Bash", "Edit", "Grep", "Write", "Glob", "mcp", "WebFetch", "Skill")
_TOOL_WEIGHTS = (30, 26, 18, 12, 3, 4, 4, 2, 1)


class ToolAction(NamedTuple):
    """A tool call and its result. `patch_lines` holds the lines of a diff."""

    tool: str
    input: dict[str, Any]
    output: str
    duration_seconds: float
    is_error: bool = False
    patch_lines: tuple[str, ...] = ()


class SessionGenerator:
    """Generator of prompts, replies and tool calls for the project `project_name`.

    Long texts are slices of one block of code, so generating them costs only a copy.
    """

    def __init__(self, project_name: str, random: Random) -> None:
        self.directory = f"/home/dev/{project_name}"
        self._topics = TOPICS_BY_PROJECT[project_name].split()
        self._random = random
        self._source_code = "".join(self._generate_function() for _ in range(1500))

    def generate_task(self) -> tuple[str, str]:
        """Return the title and topic of a new session."""
        topic = self._random.choice(self._topics)
        return self._random.choice(_TASK_TEMPLATES).format(topic), topic

    def generate_follow_up(self, topic: str) -> str:
        return self._random.choice(_FOLLOW_UP_TEMPLATES).format(topic)

    def generate_reasoning(self, topic: str) -> str:
        return self._random.choice(_REASONING_TEMPLATES).format(topic)

    def generate_reply(self, topic: str) -> str:
        return self._random.choice(_REPLY_TEMPLATES).format(topic)

    def generate_action(self, topic: str, failure_rate: float, tool: str | None = None) -> ToolAction:
        """Return a call about `topic` to `tool`, or to a random one. Commands fail with probability `failure_rate`."""
        random = self._random
        tool = tool or random.choices(_TOOLS, _TOOL_WEIGHTS)[0]
        verb, duration_seconds = random.choice(_VERBS), random.uniform(0.02, 0.3)
        path = f"{self.directory}/src/{random.choice((topic, topic, *self._topics))}/{verb}.py"
        if tool == "Read":
            return ToolAction(tool, {"file_path": path}, self._generate_text(8.0), duration_seconds)
        if tool == "Bash":
            return self._generate_command(topic, verb, random.random() < failure_rate)
        if tool == "Edit":
            old_text, new_text = (
                f"    rows = {verb}({topic})",
                f"    rows = {verb}({topic}, limit={random.randrange(10, 500)})",
            )
            edit_input = {"file_path": path, "old_string": old_text, "new_string": new_text}
            if random.random() < failure_rate / 3:
                return ToolAction(
                    tool, edit_input, "The text to replace is not in the file.", duration_seconds, is_error=True
                )
            patch_lines = (
                f" def {verb}_all({topic}):",
                f"-{old_text}",
                f"+{new_text}",
                "+    log.debug('%d rows', len(rows))",
            )
            return ToolAction(
                tool, edit_input, f"Updated {path}.", duration_seconds, patch_lines=(*patch_lines, "     return rows")
            )
        if tool == "Write":
            return ToolAction(
                tool, {"file_path": path, "content": self._generate_text(6.3)}, f"Created {path}.", duration_seconds
            )
        if tool in ("Grep", "Glob"):
            file_listing = "\n".join(f"src/{other_topic}/{verb}.py" for other_topic in self._topics)
            return ToolAction(
                tool,
                {"pattern": f"{verb}_{topic}" if tool == "Grep" else f"**/{verb}.py"},
                file_listing,
                duration_seconds,
            )
        if tool == "Skill":
            return ToolAction(
                tool, {"skill": (skill_name := random.choice(_SKILLS))}, f"Loaded {skill_name}.", duration_seconds
            )
        tool_input = (
            {"url": f"https://example.com/guides/{topic}"} if tool == "WebFetch" else {"query": f"{verb} {topic}"}
        )
        tool_name = tool if tool == "WebFetch" else f"mcp__{random.choice(_MCP_TOOLS)}"
        if random.random() < failure_rate / 2:
            return ToolAction(tool_name, tool_input, "The request timed out after 30 seconds.", 30, is_error=True)
        return ToolAction(tool_name, tool_input, self._generate_text(7.8), random.uniform(0.4, 4))

    def _generate_command(self, topic: str, verb: str, is_error: bool) -> ToolAction:
        command = _COMMAND_TEMPLATES[0 if is_error else self._random.randrange(len(_COMMAND_TEMPLATES))].format(topic)
        output = f"{self._random.randrange(8, 90)} passed" if "pytest" in command else self._generate_text(6.0)
        if is_error:
            output = f"{self._generate_text(6.5)}\nFAILED tests/test_{topic}.py::test_{verb} - AssertionError: 3 != 4"
        return ToolAction("Bash", {"command": command}, output, self._random.lognormvariate(0.8, 1), is_error)

    def _generate_text(self, mean_log_size: float) -> str:
        char_count = min(int(self._random.lognormvariate(mean_log_size, 1)) + 80, 60_000)
        offset = self._source_code.index("def ", self._random.randrange(len(self._source_code) - 61_000))
        return self._source_code[offset : offset + char_count]

    def _generate_function(self) -> str:
        (topic, other_topic), (verb, next_verb) = self._random.sample(self._topics, 2), self._random.sample(_VERBS, 2)
        return (
            f"def {verb}_{topic}({other_topic}, attempts={self._random.randrange(2, 9)}):\n"
            f'    """{verb.capitalize()} each {topic} of one {other_topic}."""\n'
            f"    for {topic} in {other_topic}.{topic}s[:{self._random.randrange(10, 9999)}]:\n"
            f"        yield {next_verb}_{other_topic}({topic}, attempts)\n\n\n"
        )
