# A first model in about ten minutes on one core, with no download.
members:
  - {kind: spectral, steps: 1500, batch_size: 32, learning_rate: 0.002}
pieces_per_shard: 6000
shards: 5
first_shards: 3
references: 1000
