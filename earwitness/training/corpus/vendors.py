"""Which generators are commercial services, and whose."""

import re

_NAMES = """
cartesia coefont deepgram elevenlabs hume inworld minimax murf nijivoice openai resemble rime sarvam speechify vapi xai
"""
_VENDORS = {name: name for name in _NAMES.split()} | {
    "amazon": "amazon|polly",
    "fish": "fish audio",
    "google": "google|gemini|notebooklm",
    "microsoft": "azure|edge-tts",
    "unknown": "voice agent|commercial voice",
}


def vendor_of(generator: str) -> str:
    """Empty for research systems and open models."""
    return next((vendor for vendor, names in _VENDORS.items() if re.match(rf"({names})\b", generator)), "")
