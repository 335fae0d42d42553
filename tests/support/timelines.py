"""Compact descriptions of a session's steps and edits."""

from agentobs import analysis


def describe_steps(session_name, **filters):
    return [
        ">" * step.depth + " ".join(filter(None, [step.kind, step.label, step.status]))
        for step in analysis.inspect(session_name).timeline(**filters).items
    ]


def list_edits(session_name):
    return [
        (edit.action, edit.path, edit.added, edit.removed)
        for turn in analysis.inspect(session_name).edits().items
        for edit in turn.edits
    ]
