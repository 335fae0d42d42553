"""Installation, inspection and removal of agentobs hooks in each agent's settings."""
