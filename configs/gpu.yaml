# An NVIDIA GPU screens, separates and directs investigations. Install with 'make gpu'; see docs/deploy.md.
# This profile has never run on a GPU: check it on yours with scripts/check-gpu.py.
screen:
  device: cuda
  batch_size: 256
investigate:
  device: cuda
  separator: demucs
  demucs_model: htdemucs
  orchestrator: allm # the bundled small model; allm.model and allm.url choose a larger one
