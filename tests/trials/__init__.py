"""Long runs against a real Temporal server: `PYTHONPATH=tests python -m trials --help`."""
