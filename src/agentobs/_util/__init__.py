"""Internal utilities with no dependency on the rest of agentobs, other than its exceptions."""
