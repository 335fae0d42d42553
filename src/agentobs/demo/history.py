"""A synthetic history of Claude Code and Codex sessions, of any size, with known totals."""

import contextlib
import os
from datetime import datetime, timedelta
from pathlib import Path
from random import Random

import attrs

from agentobs._util import clock
from agentobs.demo.session_generator import PROJECT_WEIGHTS, TOPICS_BY_PROJECT, SessionGenerator, ToolAction
from agentobs.demo.transcript_writers import (
    ClaudeTranscriptWriter,
    CodexTranscriptWriter,
    HistoryCounters,
    TranscriptWriter,
    generate_uuid,
)
from agentobs.errors import ConfigError
from agentobs.usage import Usage

_CLAUDE_MODELS = ("claude-opus-4-6", "claude-sonnet-4-6")
_SUBAGENT_MODEL = "claude-haiku-4-5"
_CODEX_MODEL = "gpt-5.4"
_COMPACTION_THRESHOLD_TOKENS = 155_000
_MAX_STEP_MS = 3 * clock.MINUTE_MS  # a session stops once it is this close to the end of the history
_HOUR_WEIGHTS = (0, 0, 0, 0, 0, 0, 0, 1, 3, 7, 9, 8, 4, 6, 9, 9, 7, 5, 2, 1, 2, 2, 1, 0)


@attrs.frozen(kw_only=True)
class History:
    """The totals of a generated history, counting once the records that a fork repeats.

    `prompts` excludes subagents' tasks. `largest_session` is the id of the session with `longest_turns` turns; in a
    small history, another one may be larger.
    """

    sessions: int
    requests: int
    prompts: int
    tool_calls: int
    failed_calls: int
    compactions: int
    subagents: int
    forks: int
    files: int
    bytes: int
    by_model: dict[str, Usage]
    largest_session: str

    @property
    def usage(self) -> Usage:
        """The total usage of all models."""
        return sum(self.by_model.values(), Usage())


def write_history(
    home: str | os.PathLike[str],
    *,
    megabytes: float = 40,
    days: int = 90,
    until: datetime | None = None,
    seed: int = 1,
    codex_share: float = 0.15,
    longest_turns: int | None = None,
) -> History:
    """Write synthetic transcripts, and return their totals.

    The same arguments and time zone give the same bytes, and memory use does not grow with the size.

    Args:
        home: The home directory to write under.
        megabytes: The approximate total size.
        days: The number of days that the history spans.
        until: The end of the history. By default, now.
        seed: The seed of the random number generator.
        codex_share: The fraction of sessions that are Codex's.
        longest_turns: The number of turns, of about 30 events each, in the one long session.

    Raises:
        ConfigError: If `home` already contains transcripts, or `days` or `megabytes` is too small.
    """
    if days < 1 or megabytes <= 0:
        raise ConfigError(f"days must be at least 1 and megabytes must be positive, got {days!r} and {megabytes!r}")
    if any((Path(home) / directory).exists() for directory in (".claude/projects", ".codex/sessions")):
        raise ConfigError(f"{home} already contains transcripts", fix="Pass an empty directory as home.")
    history_writer = _HistoryWriter(Path(home), Random(seed), clock.to_ms(until) if until else clock.now_ms())
    random, event_counts = history_writer.random, history_writer.counters.event_counts
    turn_count = longest_turns or min(int(megabytes) + 2, 700)
    largest_session_id = history_writer.write_claude_session(
        history_writer.end_ms - turn_count * 8 * clock.MINUTE_MS - 20 * clock.HOUR_MS, turn_count
    )
    for age_minutes in (24, 50, 95):  # recent sessions, for live views and forecasts
        history_writer.write_claude_session(history_writer.end_ms - age_minutes * clock.MINUTE_MS, 8)
    while event_counts["bytes"] < megabytes * 1e6:
        write_session = (
            history_writer.write_codex_session if random.random() < codex_share else history_writer.write_claude_session
        )
        write_session(history_writer.choose_start_time(days), min(int(random.lognormvariate(1.1, 0.8)) + 1, 40))
    by_model = {
        model: Usage.of(*token_counts, 0, 0)
        for model, token_counts in sorted(history_writer.counters.tokens_by_model.items())
    }
    total_fields = {
        name: event_counts[name] for name in attrs.fields_dict(History).keys() - {"by_model", "largest_session"}
    }
    return History(**total_fields, by_model=by_model, largest_session=largest_session_id)


class _HistoryWriter:
    def __init__(self, home_directory: Path, random: Random, end_ms: int) -> None:
        self.home_directory, self.random, self.end_ms, self.counters = home_directory, random, end_ms, HistoryCounters()
        self._generators = [SessionGenerator(name, random) for name in TOPICS_BY_PROJECT]

    def choose_start_time(self, day_count: int) -> int:
        """Return a random time in the last `day_count` days, weighted toward recent weekdays and office hours."""
        while True:
            start_date = clock.to_date(self.end_ms) - timedelta(days=int(self.random.triangular(0, 2 * day_count, 0)))
            start_ms = clock.get_midnight_ms(start_date) + int(
                (self.random.choices(range(24), _HOUR_WEIGHTS)[0] + self.random.random()) * 3.6e6
            )
            is_working_day = start_date.weekday() < 5 or self.random.random() < 0.25
            if (
                is_working_day
                and self.end_ms - day_count * 24 * clock.HOUR_MS < start_ms < self.end_ms - 4 * _MAX_STEP_MS
            ):
                return start_ms

    def write_claude_session(self, start_ms: int, turn_count: int) -> str:
        random, (generator, title, topic) = self.random, self._choose_task()
        with contextlib.closing(self._open_claude_transcript(generator, topic, start_ms)) as session:
            session.retained_records = [] if turn_count < 6 and random.random() < 0.08 else None
            session.write_skill_listing("Skills: code-review, release-notes, write-tests, db-migration.")
            self._write_turns(session, generator, topic, f"{title}.", turn_count)
            session.write_title(title)
        if (
            session.retained_records
            and (start_ms := session.now_ms + 20 * clock.MINUTE_MS) < self.end_ms - 4 * _MAX_STEP_MS
        ):
            with contextlib.closing(self._open_claude_transcript(generator, topic, start_ms)) as forked_session:
                forked_session.write_forked_records(session.retained_records)
                forked_session.uncached_tokens = session.cached_tokens
                self._write_turns(forked_session, generator, topic, generator.generate_follow_up(topic), 2)
                forked_session.write_title(f"{title}, another way")
            self.counters.event_counts["forks"] += 1
        return session.session_id

    def write_codex_session(self, start_ms: int, turn_count: int) -> str:
        generator, title, topic = self._choose_task()
        session_id, start_time = generate_uuid(self.random), clock.from_ms(start_ms)
        path = (
            self.home_directory
            / f".codex/sessions/{start_time:%Y/%m/%d}/rollout-{start_time:%Y-%m-%dT%H-%M-%S}-{session_id}.jsonl"
        )
        with contextlib.closing(
            CodexTranscriptWriter(
                path, session_id, generator.directory, _CODEX_MODEL, start_ms, self.random, self.counters
            )
        ) as session:
            session.write_session_meta(f"fix/{topic}")
            self._write_turns(session, generator, topic, f"{title}.", turn_count)
        return session_id

    def _choose_task(self) -> tuple[SessionGenerator, str, str]:
        generator = self.random.choices(self._generators, PROJECT_WEIGHTS)[0]
        return generator, *generator.generate_task()

    def _open_claude_transcript(self, generator: SessionGenerator, topic: str, start_ms: int) -> ClaudeTranscriptWriter:
        session_id = generate_uuid(self.random)
        path = self.home_directory / ".claude/projects" / generator.directory.replace("/", "-") / f"{session_id}.jsonl"
        session = ClaudeTranscriptWriter(
            path,
            session_id,
            generator.directory,
            self.random.choice(_CLAUDE_MODELS),
            start_ms,
            self.random,
            self.counters,
        )
        session.branch = self.random.choice(("main", f"fix/{topic}", f"feature/{topic}"))
        return session

    def _write_turns(
        self, session: TranscriptWriter, generator: SessionGenerator, topic: str, prompt: str, turn_count: int
    ) -> None:
        random = self.random
        failure_rate = random.choice((0.02, 0.05, 0.05, 0.12, 0.45))
        self.counters.event_counts["sessions"] += 1
        for _ in range(turn_count):
            session.write_prompt(prompt)
            for _ in range(int(random.expovariate(1 / 8)) + 1):
                if session.now_ms < self.end_ms - 3 * _MAX_STEP_MS:
                    self._write_step(session, generator, topic, failure_rate)
            if isinstance(session, ClaudeTranscriptWriter) and random.random() < failure_rate / 3:
                session.write_interruption()
            else:
                session.write_reply(generator.generate_reply(topic))
            pause_seconds = random.uniform(400, 1500) if random.random() < 0.1 else random.uniform(15, 150)
            if session.now_ms + pause_seconds * 1000 > self.end_ms - _MAX_STEP_MS:
                return
            session.advance_clock(pause_seconds)
            prompt = generator.generate_follow_up(topic)

    def _write_step(
        self, session: TranscriptWriter, generator: SessionGenerator, topic: str, failure_rate: float
    ) -> None:
        random, tool = self.random, None
        if session.cached_tokens > _COMPACTION_THRESHOLD_TOKENS:
            session.write_compaction()
        if not isinstance(session, ClaudeTranscriptWriter):
            tool = random.choice(("Bash", "Bash", "Read", "Edit"))
        elif (random_value := random.random()) < 0.015:
            self._write_subagent(session, generator, topic)
        elif random_value < 0.015 + failure_rate / 20:
            session.write_api_error()
        session.write_action(
            generator.generate_action(topic, failure_rate, tool),
            generator.generate_reasoning(topic) if random.random() < 0.25 else "",
        )

    def _write_subagent(self, session: ClaudeTranscriptWriter, generator: SessionGenerator, topic: str) -> None:
        random, thread = self.random, f"a{self.random.getrandbits(60):015x}"
        task_prompt = f"Find every caller of the {topic} code, and say which ones rely on the old behaviour."
        action = ToolAction(
            "Agent",
            {"description": f"Survey the {topic} code", "prompt": task_prompt},
            generator.generate_reply(topic),
            0.1,
        )
        call_id = session.write_tool_call(action)
        path = session.path.with_suffix("") / "subagents" / f"agent-{thread}.jsonl"
        subagent = ClaudeTranscriptWriter(
            path, session.session_id, session.cwd, _SUBAGENT_MODEL, session.now_ms + 50, random, self.counters
        )
        with contextlib.closing(subagent):
            subagent.thread, subagent.branch = thread, session.branch
            subagent.write_prompt(task_prompt)
            for _ in range(random.randrange(3, 12)):
                subagent.write_action(
                    generator.generate_action(topic, 0, random.choice(("Read", "Read", "Grep", "Glob")))
                )
            subagent.write_reply(action.output)
        session.now_ms = subagent.now_ms
        session.write_tool_result(call_id, action, thread)
        self.counters.event_counts["subagents"] += 1
