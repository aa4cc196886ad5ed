"""From samples to each leg's clips."""
