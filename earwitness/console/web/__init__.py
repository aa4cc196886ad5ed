"""The console's HTTP handlers."""
