"""Capture of prompts and replies."""

from types import SimpleNamespace

import pytest

from agentobs import Redactor, Usage, analysis, search
from agentobs.testing import MemoryGuard

TOKEN = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"
HISTORY = [{"role": "user", "content": "Earlier"}, {"role": "assistant", "content": "Reply"}]


def read_texts(guard, run):
    inspection = analysis.inspect(run.id, ledger=guard.ledger)
    steps = inspection.timeline(kinds=["prompt", "reply"]).items
    return [(step.kind, inspection.step(step.id).text.text) for step in steps]


@pytest.mark.parametrize(
    ("request_body", "response"),
    [
        ("Hi", "Hello there"),
        (
            {"messages": [*HISTORY, {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Hi"}]}]},
            {"type": "message", "content": [{"type": "thinking"}, {"type": "text", "text": "Hello there"}]},
        ),
        (
            {"messages": [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}]},
            [{"choices": [{"delta": {"content": text}}]} for text in ("Hello", " there", None)],
        ),
        (
            {"input": "Hi"},
            [
                {"type": "response.output_text.delta", "delta": "Hello there"},
                {"type": "response.output_text.done", "text": "Hello there"},
            ],
        ),
        (
            {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]},
            {"candidates": [{"content": {"parts": [{"text": "Hmm", "thought": True}, {"text": "Hello there"}]}}]},
        ),
        (
            {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]},
            {"output": {"message": {"content": [{"text": "Hello there"}]}}},
        ),
    ],
)
def test_new_prompt_and_reply_are_extracted(request_body, response):
    guard = MemoryGuard(capture_content=True)
    with guard.run() as run:
        guard.record_content(request_body, response)
    assert read_texts(guard, run) == [("prompt", "Hi"), ("reply", "Hello there")]


@pytest.mark.parametrize("capture_content", [False, True])
def test_content_is_optional_whole_redacted_and_searchable(capture_content):
    guard = MemoryGuard(capture_content=capture_content, redactor=Redactor(pii=["email"]))
    filler_text = "word " * 1000

    @guard.model
    def call_model(prompt):
        return SimpleNamespace(model="gpt-4o", usage=Usage(input=9), content=f"{filler_text}zebra ann@corp.io")

    with guard.run() as run:
        call_model(f"{filler_text}{TOKEN}")
    expected_texts = [("prompt", f"{filler_text}[REDACTED]"), ("reply", f"{filler_text}zebra [REDACTED]")]
    assert read_texts(guard, run) == (expected_texts if capture_content else [])
    assert [hit.kind for hit in search.find("zebra", ledger=guard.ledger).hits] == ["reply"] * capture_content
