"""A seeded simulator: the real engine and runtime, on a model of Temporal that fails on purpose."""

from .running import Outcome, simulate

__all__ = ["Outcome", "simulate"]
