"""The connection to NATS, and the subjects, queues and stores on it."""
