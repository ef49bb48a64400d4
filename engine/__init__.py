"""One flow as a pure state machine: inputs and the time go in, jobs and replies come out.

Histories are replayed through this code, so it must never iterate over a set, and the jobs that it
issues for given inputs are a stored format.
"""
