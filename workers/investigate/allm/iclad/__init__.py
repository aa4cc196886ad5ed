"""ICLAD: the model compares out-of-distribution audio with the nearest exemplars."""
