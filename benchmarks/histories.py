"""Generators of synthetic histories, each with a truth.json that holds its token totals."""

import contextlib
import json
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random

from harness import TemporaryHome

from agentobs import Usage
from agentobs._util import clock
from agentobs.demo.history import write_history
from agentobs.demo.transcript_writers import ClaudeTranscriptWriter, HistoryCounters, generate_uuid

PART_MEGABYTES = 250


def write_mixed_history(directory: str, size_megabytes: int, seed: int, codex_share: float = 0.15) -> None:
    """Write `megabytes` of Claude Code and Codex sessions of all lengths to `directory`, using every core."""
    part_count = -(-size_megabytes // PART_MEGABYTES)
    parts = [Path(directory, f"part{index}") for index in range(part_count)]
    with ProcessPoolExecutor() as pool:
        jobs = [
            pool.submit(
                write_history,
                part,
                megabytes=size_megabytes / part_count,
                seed=seed * 1000 + index,
                codex_share=codex_share,
            )
            for index, part in enumerate(parts)
        ]
    for part in parts:
        TemporaryHome(Path(directory)).add_history(part)
        shutil.rmtree(part)
    _write_expected_totals(directory, sum((job.result().usage for job in jobs), Usage()))


def write_single_file_history(directory: str, size_megabytes: int, seed: int) -> None:
    """Write `megabytes` of Claude Code transcripts to `directory`, concatenated into one file."""
    write_mixed_history(f"{directory}/parts", size_megabytes, seed, codex_share=0)
    project = Path(directory, ".claude/projects/-work")
    project.mkdir(parents=True)
    with (project / f"{generate_uuid(Random(seed))}.jsonl").open("wb") as output_file:
        for file in Path(directory, "parts/.claude").rglob("*.jsonl"):
            output_file.write(file.read_bytes())
            file.unlink()
    os.replace(f"{directory}/parts/truth.json", f"{directory}/truth.json")
    shutil.rmtree(f"{directory}/parts")


def write_small_files_history(directory: str, file_count: int, seed: int) -> None:
    """Write `file_count` sessions of one prompt and one reply to `directory`, across 90 days and 40 projects."""
    rng, counter, now_ms = Random(seed), HistoryCounters(), clock.now_ms()
    for index in range(file_count):
        session_id, project = generate_uuid(rng), f"app{index % 40}"
        path = Path(directory, f".claude/projects/-work-{project}/{session_id}.jsonl")
        timestamp_ms = now_ms - rng.randrange(clock.HOUR_MS, 90 * 24 * clock.HOUR_MS)
        with contextlib.closing(
            ClaudeTranscriptWriter(
                path, session_id, f"/work/{project}", "claude-sonnet-4-6", timestamp_ms, rng, counter
            )
        ) as transcript:
            transcript.write_prompt(f"Why does test {index} fail?")
            transcript.write_reply("It compares a rounded total with an exact one.")
    _write_expected_totals(directory, Usage.of(*counter.tokens_by_model["claude-sonnet-4-6"], 0, 0))


def _write_expected_totals(directory: str, usage: Usage) -> None:
    totals = {
        "inputTokens": usage.input,
        "outputTokens": usage.output,
        "cacheReadTokens": usage.cache_read,
        "cacheWriteTokens": usage.cache_write,
    }
    Path(directory, "truth.json").write_text(json.dumps({"total": totals}))
