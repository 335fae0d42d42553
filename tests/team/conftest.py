import json

import pytest

from agentobs import team
from agentobs._util.http import HttpResponse
from agentobs.store.location import Location
from agentobs.team.client import push

from support.team import ServerProcess


@pytest.fixture(params=["sqlite", "postgres"])
def ledger(request, tmp_path):
    """Return the location of an empty team server ledger, on each database backend."""
    url = request.getfixturevalue("postgres_server").create_database() if request.param == "postgres" else None
    return Location(tmp_path / "server", url)


@pytest.fixture
def server(tmp_path):
    server_process = ServerProcess(tmp_path / "server")
    yield server_process
    server_process.stop()


class InProcessServer:
    """Fake team server that passes sync requests directly to `team.accept`."""

    def __init__(self, ledger):
        self.ledger, self.bodies, self.tokens_by_member = ledger, [], {}
        self.capabilities = {"acceptsDetailCounts": True, "removesUnsharedText": True}

    def handle_request(self, service_name, url, headers, body, timeout):
        member = team.member_with(headers["Authorization"].split()[1], ledger=self.ledger)
        try:
            if body:
                self.bodies.append(body)
                team.accept(body, member, ledger=self.ledger)
        except team.Refused as error:
            return HttpResponse(error.status, {}, json.dumps({"error": str(error)}).encode())
        return HttpResponse(200, {}, json.dumps({"member": member, **self.capabilities}).encode())

    def sync_member(self, member="ann", share=(), **options):
        if member not in self.tokens_by_member:
            self.tokens_by_member[member] = team.add_member(member, ledger=self.ledger)
        return team.sync(team.Link.of("https://team.example", self.tokens_by_member[member], share), **options)


@pytest.fixture
def fake_server(ledger, monkeypatch):
    in_process_server = InProcessServer(ledger)
    monkeypatch.setattr(push, "send_request", in_process_server.handle_request)
    return in_process_server
