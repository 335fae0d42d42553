"""Full-text search of the redacted history of every agent. See docs/inspector.md."""

lazy from agentobs.search.indexer import IndexStatus, index_status, update_index
lazy from agentobs.search.passages import HitKind
lazy from agentobs.search.searcher import Hit, Results, find

__all__ = ["Hit", "HitKind", "IndexStatus", "Results", "find", "index_status", "update_index"]
