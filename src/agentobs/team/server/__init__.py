"""The team server's ingestion and aggregation."""
