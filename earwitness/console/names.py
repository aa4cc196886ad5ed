"""The names of everything that the console and subscribers keep in NATS."""

REVIEWS, MUTES = "earwitness_reviews", "earwitness_mutes"
"""Key-value buckets."""
WEBHOOK_CONSUMER = "webhook"
SUBSCRIBER_PREFIX = "subscriber-"
"""Durable consumers of the alert stream: the webhook's, and those that `earwitness alerts --durable` makes."""
ERASED = "earwitness.console.erased"
"""Carries the id of an erased stream, so that every console forgets it."""
