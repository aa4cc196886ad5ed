"""The exemplar bank: labelled audio that new audio is compared with."""
