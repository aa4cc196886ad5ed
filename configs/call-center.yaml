# Telephone calls. Twilio and Genesys connect to /ingest; see docs/sources.md for the other listeners.
audio:
  channels: split # the channels of a recording are different people, even while they sound alike
  blank_keypad_tones: true
ingest:
  legs: caller # the agent's side often plays synthetic prompts; `all` watches both
  # audiosocket:
  #   listen: 127.0.0.1:9092
  # siprec:
  #   listen: 127.0.0.1:5060
