"""Planners for a learned simulator of a continuous system."""

from rekwire.planning.continuous.rollouts import Grid, Rollouts

__all__ = ["Grid", "Rollouts"]
