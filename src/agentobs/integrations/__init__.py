"""Integrations of `Guard` with agent frameworks.

Each module imports its own framework, and this package imports none of the modules.
"""

__all__: list[str] = []
