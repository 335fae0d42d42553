"""A demo of agentobs that needs no API key, network or agent."""

from agentobs.demo.scripted_agent import Step, run_scripted_agent
from agentobs.demo.temporary_home import use_temporary_home

__all__ = ["Step", "run_scripted_agent", "use_temporary_home"]
