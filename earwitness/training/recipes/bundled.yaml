# The same members as the bundled weights, from scratch.
members:
  - {kind: spectral, steps: 27000, batch_size: 48, learning_rate: 0.002}
  - {kind: whisper, pretrained: openai/whisper-tiny, steps: 5000, batch_size: 64, learning_rate: 0.002}
  - {kind: scene, steps: 3500, batch_size: 12, learning_rate: 0.003}
  - {kind: frames, steps: 4000, batch_size: 45, learning_rate: 0.001}
pieces_per_shard: 8000
shards: 36
first_shards: 10
