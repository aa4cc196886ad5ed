"""Labelled audio for training and evaluation: manifests, public sources, channels and our own fakes."""
