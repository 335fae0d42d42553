"""Extraction of usage from providers' and gateways' responses, whole or streamed, as SDK objects or dicts."""

from agentobs.meters.metered import Metered
from agentobs.meters.reader import Reading, read

__all__ = ["Metered", "Reading", "read"]
