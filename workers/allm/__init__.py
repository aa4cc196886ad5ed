"""The audio language model orchestrator."""

from workers.allm.opening import open_orchestrator

__all__ = ["open_orchestrator"]
