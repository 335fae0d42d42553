"""The background process that serves hooks and reports without start-up cost."""
