"""Resolution of a chat file's project and, for a subagent, its session from the file's path."""

import hashlib
import os
from pathlib import Path

from agentobs.adapters.gemini.records import PROJECTS_DECODER, Projects
from agentobs.adapters.json_document import read_document

_MAX_SUBAGENT_DEPTH = 16


def find_chats_directory(path: str) -> Path | None:
    return next((directory for directory in Path(path).parents if directory.name == "chats"), None)


def find_parent_session(path: str) -> str | None:
    """Return the top-level session of the subagent chat at `path`, or `None` if it is not a subagent's.

    A subagent's file is in a directory named after its parent, which may be another subagent.
    """
    chats_directory = find_chats_directory(path)
    if chats_directory is None or len(parts := Path(path).relative_to(chats_directory).parts) == 1:
        return None
    session, names = parts[0], os.listdir(chats_directory)
    for _ in range(_MAX_SUBAGENT_DEPTH):
        if any(name.endswith((f"-{session[:8]}.jsonl", f"-{session[:8]}.json")) for name in names):
            break
        parent_ids = (name for name in names if os.path.isfile(chats_directory / name / f"{session}.jsonl"))
        if not (parent_id := next(parent_ids, None)):
            break
        session = parent_id
    return session


def find_project_directory(path: str, project_hash: str | None) -> str | None:
    """Return the project directory of the chat at `path`, or `None` if it is unknown.

    A chat does not record its directory. Older chats have only its SHA-256, `project_hash`, which is compared with the
    directories registered with Gemini CLI.
    """
    if (chats_directory := find_chats_directory(path)) is None:
        return None
    project = chats_directory.parent
    try:
        if (marker_path := project / ".project_root").is_file():
            return marker_path.read_text("utf-8-sig", errors="replace").strip() or None
        project_registry = read_document(str(project.parent.parent / "projects.json"), PROJECTS_DECODER)
    except OSError:
        return None
    for directory, name in project_registry.projects.items() if isinstance(project_registry, Projects) else ():
        if name == project.name or hashlib.sha256(directory.encode()).hexdigest() == project_hash:
            return directory
    return None
