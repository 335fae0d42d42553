"""Conversion of a call that needs approval to each framework's own way to pause and resume. See docs/approvals.md."""
