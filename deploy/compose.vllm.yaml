# A large audio language model directs investigations. Add `-f compose.vllm.yaml`, with or without the GPU file.
services:
  vllm:
    build:
      context: ..
      # vLLM's image leaves out its audio libraries.
      dockerfile_inline: |
        FROM vllm/vllm-openai:${VLLM_VERSION:-latest}
        RUN uv pip install --system "vllm[audio]==$$(python3 -c 'import importlib.metadata as m; print(m.version("vllm"))')"
    command:
      - ${VLLM_MODEL:-Qwen/Qwen2.5-Omni-7B}
      - --served-model-name=${VLLM_MODEL:-Qwen/Qwen2.5-Omni-7B}
      - --max-model-len=16384
      - '--limit-mm-per-prompt={"audio": 16, "image": 0, "video": 0}'
      # The rest is for workers on the same GPU.
      - --gpu-memory-utilization=0.7
    environment:
      VLLM_NO_USAGE_STATS: "1"
    restart: unless-stopped
    shm_size: 2gb
    volumes: ["vllm:/root/.cache"]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

  # It does not wait for vLLM: until that answers, the planner directs.
  investigate:
    environment:
      EARWITNESS_INVESTIGATE_ORCHESTRATOR: allm
      EARWITNESS_ALLM_URL: http://vllm:8000/v1
      EARWITNESS_ALLM_MODEL: ${VLLM_MODEL:-Qwen/Qwen2.5-Omni-7B}

volumes:
  vllm:
