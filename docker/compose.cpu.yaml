# Laid over compose.yaml on a machine without a GPU. One worker uses every core.
services:
  worker:
    image: ablation:cpu-worker
    build: {target: cpu, args: [TORCH_INDEX]}
    command: [ray, start, "--address=head:6379", --block]
    volumes: !reset []
    deploy: !reset {}
