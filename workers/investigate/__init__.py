"""The third stage: separates, localizes and explains the audio that tracking escalated."""
