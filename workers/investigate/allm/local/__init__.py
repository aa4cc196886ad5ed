"""Models that run in this process. Only this package imports torch, and only when the settings choose it."""
