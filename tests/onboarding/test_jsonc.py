import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentobs import onboarding
from agentobs.hooks.installers import jsonc, targets

JSONC_SETTINGS = """\
// Shared by the team
{
    "url": "https://example.com/*not a comment*/", // nor "this
    /* off for now:
    "model": "a", */
    "hooks": {
        "BeforeTool": [
            {"hooks": [{"type": "command", "command": "theirs"}]} // keep first
        ]
    },
    "ui": {"theme": "naïve"} // last
}
"""


@pytest.fixture
def settings_file(home_directory):
    (home_directory / "project/.gemini").mkdir(parents=True, exist_ok=True)
    return home_directory / "project/.gemini/settings.json"


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_gemini_install_and_uninstall_preserve_comments(settings_file, line_ending):
    settings_file.write_bytes(original_bytes := JSONC_SETTINGS.replace("\n", line_ending).encode())
    project = settings_file.parents[1]
    assert onboarding.install_hooks(["gemini"], project=project)[0].changed
    installer = targets.get_installer("gemini", project)
    assert list(installer.get_installed_commands()) == sorted(
        installer.dialect.stages_by_event, key=lambda event: event != "BeforeTool"
    )
    assert jsonc.find_comments(settings_file.read_text("utf-8")) == jsonc.find_comments(JSONC_SETTINGS)
    assert not onboarding.install_hooks(["gemini"], project=project)[0].changed
    onboarding.uninstall_hooks(project=project)
    assert settings_file.read_bytes() == original_bytes


def test_install_handles_comment_only_file(settings_file):
    settings_file.write_text("// to come")
    onboarding.install_hooks(["gemini"], project=settings_file.parents[1])
    assert settings_file.read_text().startswith("// to come\n{\n")
    assert targets.get_installer("gemini", settings_file.parents[1]).get_installed_commands()


@pytest.mark.parametrize(
    ("agent", "text", "expected_error"),
    [("gemini", '// a\n{"a": 1,\n}', "not valid JSON, even with"), ("cursor", "// a\n{}", "JSON has no comments")],
)
def test_invalid_settings_are_unchanged_and_manual_instructions_are_given(home_directory, agent, text, expected_error):
    (file := targets.get_installer(agent, home_directory / "project").hooks_file).parent.mkdir(parents=True)
    file.write_text(text)
    (change,) = onboarding.install_hooks([agent], project=home_directory / "project")
    assert expected_error in change.problem
    assert f"`agentobs init --print-hooks -a {agent} --project " in change.problem
    assert file.read_text() == text


json_value_strategy = st.recursive(
    st.sampled_from([None, True, 1, 1.5, "//", '/*"\\', "],"]),
    lambda child_strategy: (
        st.lists(child_strategy, max_size=3) | st.dictionaries(st.sampled_from("abc"), child_strategy, max_size=3)
    ),
    max_leaves=8,
)


@given(json_value_strategy, json_value_strategy, st.randoms(use_true_random=False))
def test_rewrite_encodes_new_value_and_preserves_comments(old_value, new_value, rng):
    separators = ["", "", " ", "\n", ' // "a,\n', "/* ]\n */"]
    text = "".join(rng.choice(separators) + token for token in json.JSONEncoder(indent=0).iterencode(old_value))
    result = jsonc.rewrite_jsonc(text, new_value, "  ")
    assert json.dumps(json.loads(jsonc.blank_comments(result)), sort_keys=True) == json.dumps(new_value, sort_keys=True)
    assert jsonc.find_comments(result) == jsonc.find_comments(text)
