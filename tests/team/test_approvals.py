import json

import pytest

from agentobs import approvals, policy, team
from agentobs.errors import ConfigError

from support.team import hold_refund


@pytest.fixture
def approval_id(server):
    return hold_refund(server.ledger)


def post_verdict(server, path, token, approval_code, **headers):
    headers |= {"Cookie": f"agentobs_member={token}", "X-Approval-Key": approval_code}
    status, _, body = server.send_request(f"/api/approvals/{path}", body=b"", **headers)
    return status, body.decode()


def test_answer_is_recorded_by_member_name_and_cannot_be_overturned(server, approval_id):
    tokens = {name: server.add_member(name) for name in ("ann", "bob")}
    codes = {name: team.add_approver(name, ledger=server.ledger) for name in tokens}
    assert post_verdict(server, f"{approval_id}/deny?by=bob", tokens["ann"], codes["ann"])[0] == 200
    status, body = post_verdict(server, f"{approval_id}/approve", tokens["bob"], codes["bob"])
    assert (status, "ann" in json.loads(body)["error"]) == (409, True)
    approval = approvals.get_approval(approval_id, ledger=server.ledger)
    assert (approval.state, approval.decided_by) == ("denied", "ann")


def test_answer_requires_role_own_code_and_same_origin(server, approval_id):
    ann_token, bob_token, path = server.add_member("ann"), server.add_member("bob"), f"{approval_id}/approve"
    ann_code = team.add_approver("ann", ledger=server.ledger)
    assert post_verdict(server, path, "", ann_code)[0] == 401
    assert post_verdict(server, path, bob_token, "")[0] == 403
    assert post_verdict(server, path, bob_token, ann_code)[0] == 403
    assert b"data-verdict" not in server.send_request("/approvals", bob_token)[2]
    assert b"data-verdict" in server.send_request("/approvals", ann_token)[2]
    for wrong_code in ("", ann_token, team.add_approver("bob", ledger=server.ledger)):
        assert post_verdict(server, path, ann_token, wrong_code)[0] == 403
    for headers in ({"Origin": "http://localhost:1"}, {"Sec-Fetch-Site": "same-site"}):
        assert post_verdict(server, path, ann_token, ann_code, **headers)[0] == 403
    team.remove_approver("ann", ledger=server.ledger)
    assert post_verdict(server, path, ann_token, ann_code)[0] == 403
    assert approvals.get_approval(approval_id, ledger=server.ledger).state == "pending"


def test_revocation_removes_approver_role(run_cli):
    run_cli("members", "add", "ann")
    assert run_cli("members", "approver", "ann").stdout.startswith("sk-agentobs-approver-")
    assert team.list_members()[0].is_approver
    run_cli("members", "revoke", "ann")
    with pytest.raises(ConfigError, match="is revoked"):
        team.add_approver("ann")
    run_cli("members", "add", "ann")
    assert not team.list_members()[0].is_approver


@pytest.mark.parametrize(
    "command",
    [
        "agentobs members approver ann",
        "agentobs members erase ann --yes",
        "python -c \"from agentobs import team; team.add_approver('ann')\"",
    ],
)
def test_agent_cannot_manage_approvers_or_erase_text(command):
    assert policy.evaluate("Bash", {"command": command}).action != "allow"
