# From the checkout:
#   docker build -f docker/Dockerfile --target cpu  -t ablation:cpu  .
#   docker build -f docker/Dockerfile --target cuda -t ablation:cuda .
FROM python:3.14.8-slim-bookworm AS base
# KubeRay's probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
# With this file in its home, Ray does not ask cloud metadata addresses where it runs.
RUN useradd --create-home --uid 1000 ablation && echo '{}' > /home/ablation/ray_bootstrap_config.yaml
# Even with its statistics off, Ray posts one record, so that goes nowhere.
ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9 \
    RAY_AUTH_MODE=token \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false \
    PIP_NO_CACHE_DIR=1 \
    PIP_CONSTRAINT=/source/pins.txt
COPY docker/pins.txt /source/
WORKDIR /home/ablation

FROM base AS cpu
# The default build of PyTorch brings CUDA's libraries. Name an index of its CPU builds to leave them out.
ARG TORCH_INDEX
RUN pip install ${TORCH_INDEX:+--extra-index-url "$TORCH_INDEX"} torch torchvision
COPY pyproject.toml README.md LICENSE /source/
COPY ablation /source/ablation
COPY search_spaces /source/search_spaces
RUN pip install '/source[cluster]'
USER 1000
CMD ["ablation", "--help"]

FROM base AS cuda
# PyTorch brings CUDA, and the host the driver. Triton compiles a little C.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN install -d -o 1000 /home/ablation/claims
COPY docker/worker.sh /usr/local/bin/
RUN pip install torch torchvision
COPY pyproject.toml README.md LICENSE /source/
COPY ablation /source/ablation
COPY search_spaces /source/search_spaces
RUN pip install '/source[cluster]'
USER 1000
CMD ["ablation", "--help"]
