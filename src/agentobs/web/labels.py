"""Display labels for the identifiers that appear on the pages."""

HEALTH_SIGNAL_LABELS = {
    "outcome": ("Errored or unfinished", "It ended on an API error, or without a final reply."),
    "tool_failures": ("Tool failures", "The share of tool calls that failed."),
    "retry_loops": ("Retry loops", "One tool failed three times in a row."),
    "api_errors": ("API errors", "Model requests that failed or were retried."),
    "aborted_turns": ("Interrupted turns", "Turns that were stopped before the agent finished."),
    "compactions": ("Compactions", "The conversation was replaced by a summary."),
}
PERIOD_LABELS = {"block5h": "5-hour window", "session": "Each session", "run": "Each run"}

TOKEN_CLASS_LABELS = {
    "input": "Uncached input",
    "output": "Output",
    "cache_read": "Cache read",
    "cache_write": "Cache write",
    "cache_write_1h": "Cache write, 1 hour",
    "web_searches": "Web searches",
    "input_audio": "Audio input",
    "input_image": "Image input",
    "input_video": "Video input",
    "output_audio": "Audio output",
    "output_image": "Image output",
    "output_video": "Video output",
    "cache_read_audio": "Cache read, audio",
    "cache_read_image": "Cache read, images",
    "file_searches": "File searches",
    "reported": "Priced by the agent",
}
STEP_KIND_LABELS = {
    "prompt": "Prompts",
    "reply": "Replies",
    "reasoning": "Reasoning",
    "tool": "Tool calls",
    "request": "Model requests",
    "context": "Injected context",
    "subagent": "Subagents",
    "decision": "Policy decisions",
    "failure": "API errors",
    "interruption": "Interruptions",
    "compaction": "Compactions",
}
STATUS_LABELS = {
    "success": "ok",
    "error": "failed",
    "blocked": "blocked",
    "declined": "declined",
    "pending": "no result",
}
RULE_ACTION_LABELS = {"allow": "allows", "block": "blocks", "needs_approval": "holds"}
SHADOW_ACTION_LABELS = {"allow": "would allow", "block": "would block", "needs_approval": "would hold"}
ACTION_LABELS = {"allow": "allowed", "block": "blocked", "needs_approval": "held"}
