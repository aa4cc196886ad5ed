# The ToolDF paper's settings. It needs a GPU. The number of scenes is our choice.
kind: omni
base: Qwen/Qwen2.5-Omni-3B
scenes: 100000
epochs: 3
batch_size: 128
max_tokens: 4096
learning_rate: 0.00001
weight_decay: 0.1
lora_rank: 64
lora_alpha: 16
