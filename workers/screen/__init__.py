"""The first stage: scores every clip."""
