"""The client that pushes a ledger to the team server."""
