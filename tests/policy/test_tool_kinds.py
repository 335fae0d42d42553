import pytest

from agentobs._util.tool_kinds import get_tool_kind, strip_incidental_arguments


@pytest.mark.parametrize(
    ("tool", "kind"),
    [("Shell", "shell"), ("view", "read"), ("apply_patch", "edit"), ("MCP:a", "mcp"), ("refund", "other")],
)
def test_tool_name_maps_to_kind(tool, kind):
    assert get_tool_kind(tool) == kind


def test_call_identity_omits_free_text_only_for_agent_tools():
    arguments = {"command": "ls", "workdir": "a", "description": "List", "timeout": 5}
    assert strip_incidental_arguments("Bash", arguments) == {"command": "ls", "workdir": "a"}
    assert strip_incidental_arguments("deploy", arguments) == arguments
    assert strip_incidental_arguments("create", {"description": "A ticket"}) == {"description": "A ticket"}
    assert strip_incidental_arguments("apply_patch", "text") == "text"
