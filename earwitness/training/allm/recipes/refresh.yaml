# With --from: teaches the projector anew, for another corpus or scene network, and lets the adapter settle to it.
kind: small
base: HuggingFaceTB/SmolLM2-135M-Instruct
encoder: openai/whisper-tiny
scenes: 1000
epochs: 0.28
batch_size: 7
learning_rate: 0.0006
weight_decay: 0.01
lora_rank: 8
lora_alpha: 16
checkpoint_steps: 10
whole_share: 0.35
projector_steps: 120
