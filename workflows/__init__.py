"""The Temporal workflows. They drive the engine, and decide nothing."""
