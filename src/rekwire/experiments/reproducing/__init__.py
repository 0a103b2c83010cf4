"""The papers' experiments, run again."""

from rekwire.experiments.reproducing.findings import Finding, Reproduction
from rekwire.experiments.reproducing.run import FIGURES, reproduce

__all__ = ["FIGURES", "Finding", "Reproduction", "reproduce"]
