"""The outside world: Temporal, the in-memory host, OTLP export and the commands."""
