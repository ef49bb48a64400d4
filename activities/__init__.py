"""The Temporal activities. Each hands one kind of job to the runtime."""
