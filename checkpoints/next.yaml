# The run in progress, whose weights are not bundled yet.
base: bundled
members:
  - kind: spectral
    start: next.safetensors
    steps: 120000
    batch_size: 48
    learning_rate: 0.0006
    decay_share: 0
    average_steps: 1500
    windows_s: [1, 1, 1, 1, 1, 1, 1, 1, 1, 4]
    stem_every: 4
    hard_speakers: 0.5
dev_steps: 4000
