"""The audio language model orchestrator."""
