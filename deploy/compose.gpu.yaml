# docker compose -f compose.yaml -f compose.gpu.yaml up --build --detach
x-gpu: &gpu
  build:
    dockerfile: deploy/Dockerfile.gpu
  env_file: [gpu.env]
  deploy:
    resources:
      reservations:
        devices:
          - {driver: nvidia, count: 1, capabilities: [gpu]}

services:
  screen: *gpu
  investigate: *gpu
