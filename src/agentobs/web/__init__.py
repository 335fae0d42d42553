"""Dashboard pages and a JSON API for the library's reports. Requires the `web` extra."""

from agentobs._util import extras
lazy from agentobs.web.app import create_app
lazy from agentobs.web.query import View
lazy from agentobs.web.rendering import Link, render
lazy from agentobs.web.security import Access, ApprovalKeys
lazy from agentobs.web.server import Dashboard

__all__ = ["Access", "ApprovalKeys", "Dashboard", "Link", "View", "create_app", "render"]

extras.require_extra("web", "The dashboard", "jinja2", "starlette", "uvicorn")
