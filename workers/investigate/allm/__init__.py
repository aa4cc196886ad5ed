"""The audio language model orchestrator."""

from workers.investigate.allm.backends import open_orchestrator

__all__ = ["open_orchestrator"]
