"""The ledger's schema and all SQL. `rows`, `mapping`, `location` and `spool` do not import SQLAlchemy."""
