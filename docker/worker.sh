#!/usr/bin/env bash
# Joins the head with a GPU that no other worker has. Compose shows every replica all of a machine's GPUs.
set -euo pipefail
for gpu in $(nvidia-smi --query-gpu=uuid --format=csv,noheader); do
  exec {claim}>~/claims/"$gpu"
  if flock --nonblock "$claim"; then
    CUDA_VISIBLE_DEVICES=$gpu exec ray start --address=head:6379 --num-gpus=1 --block
  fi
done
echo "every GPU has a worker already; lower --scale worker" >&2
exit 1
