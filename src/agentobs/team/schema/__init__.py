"""Wire formats of the team server's events and sync APIs."""
