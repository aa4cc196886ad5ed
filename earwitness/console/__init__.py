"""The operator's console and the HTTP API. It keeps nothing of its own: all that it shows is rebuilt from NATS."""
