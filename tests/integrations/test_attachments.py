"""Tests that a hold reflects an attachment's token cost, not its encoded size in the request."""

import base64

import pytest

from agentobs import Budget, BudgetExceeded, Usage
from agentobs.testing import MemoryGuard

pytest.importorskip("anthropic")
pytest.importorskip("openai")
pytest.importorskip("google.genai")

from support.providers import MODELS_BY_API, MockProvider

BASE64_BYTES = base64.b64encode(bytes(range(256)) * 600).decode()
BASE64_PDF = base64.b64encode(b"%PDF-1.7\n" + b"<</Type /Page>>" * 30).decode()


def send_attachment(api, part):
    """Send `part` through `api` under a 40,000-token budget and return the number of requests sent."""
    provider = MockProvider(Usage(input=10, output=1))
    client = MemoryGuard(budgets=[Budget(tokens=40_000, period="daily")]).wrap(provider.create_client(api))
    model, messages = MODELS_BY_API[api], [{"role": "user", "content": [part]}]
    if api == "anthropic":
        client.messages.create(model=model, max_tokens=100, messages=messages)
    elif api == "chat":
        client.chat.completions.create(model=model, max_tokens=100, messages=messages)
    elif api == "responses":
        client.responses.create(model=model, max_output_tokens=100, input=messages)
    else:
        client.models.generate_content(model=model, contents={"parts": [part]}, config={"max_output_tokens": 100})
    return len(provider.request_bodies)


@pytest.mark.parametrize(
    ("api", "part"),
    [
        ("anthropic", {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": BASE64_BYTES}}),
        ("anthropic", {"type": "thinking", "signature": BASE64_BYTES[:60_000], "cache_control": {"type": "ephemeral"}}),
        ("chat", {"type": "input_audio", "input_audio": {"data": BASE64_BYTES, "format": "mp3"}}),
        ("google", {"file_data": {"file_uri": "files/a", "mime_type": "image/png"}}),
    ],
)
def test_large_attachment_with_low_token_cost_fits_budget(api, part):
    assert send_attachment(api, part) == 1


@pytest.mark.parametrize(
    ("api", "part"),
    [
        (
            "anthropic",
            {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": BASE64_PDF}},
        ),
        ("responses", {"type": "input_file", "file_data": f"data:application/pdf;base64,{BASE64_PDF}"}),
    ],
)
def test_small_pdf_with_many_pages_exceeds_budget(api, part):
    with pytest.raises(BudgetExceeded):
        send_attachment(api, part)


@pytest.mark.parametrize(
    ("api", "part"),
    [
        ("anthropic", {"type": "document", "source": {"type": "file", "file_id": "a"}}),
        ("google", {"file_data": {"file_uri": "files/a", "mime_type": "video/mp4"}}),
    ],
)
def test_provider_stored_file_is_estimated_as_large(api, part):
    with pytest.raises(BudgetExceeded):
        send_attachment(api, part)
