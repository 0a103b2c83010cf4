"""REKWIRE: reinforcement learning reduced to KWIK regression (Li and Littman 2010)."""

from rekwire.agents.rekwire.agent import Rekwire

__all__ = ["Rekwire"]
