"""The second stage: follows each leg's scores, and raises incidents."""
