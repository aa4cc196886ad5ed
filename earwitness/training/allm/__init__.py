"""Training and evaluation of the audio language model, and the offline phase of ICLAD."""
