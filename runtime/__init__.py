"""Runs user code, and talks to flows. It knows nothing of Temporal."""
