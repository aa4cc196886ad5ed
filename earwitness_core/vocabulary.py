"""The closed sets of words used in results, alerts and settings."""

from typing import Literal, get_args

Content = Literal["speech", "singing", "music", "sound"]
Verdict = Literal["fake", "real", "uncertain", "no_signal"]
State = Literal["suspected", "confirmed", "dismissed", "inconclusive"]
Label = Literal["real", "fake"]
Band = Literal["wide", "narrow"]
Stem = Literal["mixture", "voice", "background"]
Decision = Literal["real", "allowed", "fraud"]
"""An operator's review. `allowed` is synthetic audio that the site expects, such as its own prompts."""
VoiceKind = Literal["allowed", "fraud"]
"""Of an enrolled voice."""
Role = Literal["screen", "confirm", "fuse"]
"""What an imported model does."""
Device = Literal["cpu", "cuda"]
Orchestration = Literal["planner", "allm"]
ChannelMode = Literal["auto", "split", "mix"]
LegChoice = Literal["caller", "agent", "all"]
"""Which side of a call recording is judged."""

CONTENTS: tuple[Content, ...] = get_args(Content)
VOICES: tuple[Content, ...] = ("speech", "singing")
MUSICAL: tuple[Content, ...] = ("singing", "music")
"""A song passes from one to the other, so they are followed together."""
BACKGROUNDS: tuple[Content, ...] = ("music", "sound")
BANDS: tuple[Band, ...] = get_args(Band)
LEG_CHOICES: tuple[LegChoice, ...] = get_args(LegChoice)
