"""Which generators are commercial services, and whose."""

import re

_NAMES = """
bland cartesia deepgram elevenlabs hume inworld lmnt minimax murf openai playht resemble retell rime sarvam
smallest speechify vapi xai
"""
_VENDORS = {name: name for name in _NAMES.split()} | {
    "amazon": "amazon|polly",
    "fish": "fish audio",
    "google": "google|gemini|notebooklm",
    "microsoft": "azure|edge-tts",
}


def vendor_of(generator: str) -> str:
    """Empty for research systems and open models."""
    return next((vendor for vendor, names in _VENDORS.items() if re.match(rf"({names})\b", generator)), "")
