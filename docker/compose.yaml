# A Ray head, GPU workers, MLflow and PostgreSQL on one machine. docs/cluster.md says how to start it.
name: ablation

x-ray: &ray
  init: true
  restart: unless-stopped
  shm_size: ${SHM_SIZE:-4gb} # Ray keeps the data set here

services:
  postgres:
    image: postgres:15.18-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: ablation
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env}
    ports: ["127.0.0.1:5432:5432"]
    networks: [results]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=ablation]
      interval: 5s
      start_period: 60s

  mlflow:
    image: ablation:cpu
    build: &cpu
      context: ..
      dockerfile: docker/Dockerfile
      target: cpu
      args: [TORCH_INDEX]
    init: true
    restart: unless-stopped
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --workers=2
      - --allowed-hosts=mlflow:5000,localhost:*,127.0.0.1:*
      - --artifacts-destination=artifacts
    environment:
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg://ablation@postgres/ablation
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env}
    ports: ["127.0.0.1:5000:5000"]
    networks: [results]
    volumes: ["mlflow:/home/ablation"]
    depends_on: {postgres: {condition: service_healthy}}
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:5000/health"]
      interval: 10s
      start_period: 120s

  head:
    <<: *ray
    image: ablation:head
    build: *cpu
    # It trains nothing, and so keeps its cores for the driver.
    command: [ray, start, --head, --num-cpus=0, --dashboard-host=0.0.0.0, --block]
    environment:
      RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it in docker/.env}
      ABLATION_DATABASE_URL: postgresql://ablation@postgres/ablation
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env}
      MLFLOW_TRACKING_URI: http://mlflow:5000
    ports: ["127.0.0.1:8265:8265"]
    networks: [ray, results]
    volumes: ["head:/home/ablation"]
    depends_on: {mlflow: {condition: service_healthy}}
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:8265/api/gcs_healthz"]
      interval: 10s
      start_period: 60s

  # Each takes one GPU: --scale worker=N
  worker:
    <<: *ray
    image: ablation:cuda
    build: {context: .., dockerfile: docker/Dockerfile, target: cuda}
    command: [worker.sh]
    environment:
      RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it in docker/.env}
    networks: [ray]
    volumes: ["claims:/home/ablation/claims"]
    depends_on: {head: {condition: service_healthy}}
    deploy:
      resources: {reservations: {devices: [{driver: nvidia, count: all, capabilities: [gpu]}]}}
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:52365/api/local_raylet_healthz"]
      interval: 10s
      start_period: 60s

networks: {ray: {}, results: {}}
volumes: {postgres: {}, mlflow: {}, head: {}, claims: {}}
