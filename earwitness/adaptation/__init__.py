"""Adapts the experts to a site, from its labelled audio."""
