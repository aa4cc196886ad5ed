"""Decoding: from files, URLs and payloads to samples."""
