"""Sockets and RTP."""
