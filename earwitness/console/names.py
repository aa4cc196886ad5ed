"""The names of everything that the console and subscribers keep in NATS."""

REVIEWS, MUTES = "earwitness_reviews", "earwitness_mutes"
SIGN_OUTS = "earwitness_sign_outs"
"""Key-value buckets."""
WEBHOOK_CONSUMER = "webhook"
SUBSCRIBER_PREFIX = "subscriber-"
"""Durable consumers of the alert stream: the webhook's, and those that `earwitness alerts --durable` makes."""
