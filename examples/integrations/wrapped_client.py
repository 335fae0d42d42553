"""A wrapped Anthropic client that stops before a $0.20 limit.

OpenAI and Google clients are wrapped the same way.
"""

import anthropic
import httpx2

from agentobs import Budget, BudgetExceeded
from agentobs.testing import MemoryGuard  # in your own program: agentobs.Guard


def handle_request(request):
    reply = {"type": "message", "model": "claude-sonnet-4-5", "content": [{"type": "text", "text": "Done."}]}
    return httpx2.Response(200, json=reply | {"usage": {"input_tokens": 20_000, "output_tokens": 1_000}})


guard = MemoryGuard(budgets=[Budget(usd=0.20, period="daily")])
mock_http_client = httpx2.Client(transport=httpx2.MockTransport(handle_request))
client = guard.wrap(anthropic.Anthropic(api_key="dummy", http_client=mock_http_client))

try:
    while True:
        client.messages.create(
            model="claude-sonnet-4-5", max_tokens=1_000, messages=[{"role": "user", "content": "Hi"}]
        )
except BudgetExceeded as refusal:
    print(refusal)
