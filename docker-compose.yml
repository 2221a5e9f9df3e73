# Airflow with Celery workers, its stores, MLflow and the ranker. docs/cluster.md says how to make .env and start it.
name: installcast

x-service: &service
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-health: &health
  interval: 15s
  timeout: 30s
  retries: 5
  start_period: 2m

x-installcast: &installcast
  <<: *service
  image: installcast:0.1.0
  pull_policy: never
  user: "50000"

x-project: &project
  type: bind
  source: ${PROJECT_FOLDER:-./demo}
  target: /project
  read_only: true
  bind: {create_host_path: false}

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: installcast
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?make .env as docs/cluster.md says}

x-s3-client: &s3-client
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333

x-airflow: &airflow
  <<: *installcast
  # The timeouts are longer than Airflow's own, since a service that shares its cores with training is slow and not dead.
  environment: &airflow-environment
    <<: *s3-client
    AIRFLOW__API__BASE_URL: http://localhost:${AIRFLOW_PORT:-8080}
    AIRFLOW__API__SECRET_KEY: ${AIRFLOW_API_SECRET:?make .env as docs/cluster.md says}
    AIRFLOW__API_AUTH__JWT_SECRET: ${AIRFLOW_JWT_SECRET:?make .env as docs/cluster.md says}
    AIRFLOW__CELERY__BROKER_URL: redis://:${REDIS_PASSWORD:?make .env as docs/cluster.md says}@redis:6379/0
    AIRFLOW__CELERY__OPERATION_TIMEOUT: 60
    # The workers' slots must exceed the pools' six, or a rollback waits behind hours of training.
    AIRFLOW__CELERY__WORKER_CONCURRENCY: ${WORKER_SLOTS:-4}
    AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT: 120
    AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION: "false"
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__EXECUTOR: CeleryExecutor
    AIRFLOW__CORE__FERNET_KEY: ${AIRFLOW_FERNET_KEY:?make .env as docs/cluster.md says}
    AIRFLOW__CORE__LOAD_EXAMPLES: "false"
    AIRFLOW__DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT: 180
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg2://airflow:${POSTGRES_PASSWORD:?make .env as docs/cluster.md says}@postgres:5432/airflow
    AIRFLOW__SCHEDULER__ENABLE_HEALTH_CHECK: "true"
    AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT: 60
    MLFLOW_HTTP_REQUEST_TIMEOUT: 120
  # The volume holds the DAGs and Airflow's own logs. Tables and models pass through S3 alone.
  volumes: [airflow:/opt/airflow, *project]
  depends_on: &after-setup
    setup: {condition: service_completed_successfully}

services:
  postgres:
    <<: *service
    image: postgres:18.6-alpine
    user: postgres
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: [postgres:/var/lib/postgresql]
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, airflow]

  redis:
    <<: *service
    image: redis:8.8.0-alpine
    user: redis
    command: [redis-server, --requirepass, "${REDIS_PASSWORD}", --save, ""]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck:
      <<: *health
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]

  # SeaweedFS's gRPC ports ask for no credentials, and its S3 gateway binds its own to the address of its HTTP port.
  # So all of it listens on loopback, within this service's network, which passes on the HTTP port alone.
  s3:
    <<: *installcast
    command: [socat, "TCP-LISTEN:8333,bind=0.0.0.0,fork,reuseaddr,nodelay,backlog=128", "TCP:127.0.0.1:8334,nodelay"]
    ports: ["127.0.0.1:${S3_PORT:-8333}:8333"]
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://127.0.0.1:8333/healthz"]

  seaweedfs:
    <<: *service
    image: &seaweedfs chrislusf/seaweedfs:4.18
    user: seaweed
    network_mode: service:s3
    entrypoint: [weed, server]
    command: >-
      -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.peers=none -master.telemetry=false
      -master.volumeSizeLimitMB=1024 -volume.max=0 -s3 -s3.port=8334 -s3.port.iceberg=0
    environment: *s3-keys
    volumes: [s3:/data]
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8334/healthz"]

  bucket:
    <<: *service
    image: *seaweedfs
    user: seaweed
    restart: "no"
    network_mode: service:s3
    entrypoint: [sh, -c]
    command:
      - echo s3.bucket.list | weed shell | grep -qw installcast || echo s3.bucket.create -name installcast | weed shell
    depends_on:
      seaweedfs: {condition: service_healthy}

  mlflow:
    <<: *installcast
    command: >-
      mlflow server --host 0.0.0.0 --port 5000 --workers 1 --allowed-hosts mlflow:5000,localhost:*,127.0.0.1:*
      --backend-store-uri sqlite:////opt/mlflow/mlflow.db --artifacts-destination /opt/mlflow/artifacts
    environment:
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:${MLFLOW_PORT:-5000}:5000"]
    volumes: [mlflow:/opt/mlflow]
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://127.0.0.1:5000/health"]

  setup:
    <<: *airflow
    build:
      context: .
      args:
        PIP_EXTRA_INDEX_URL: ${PIP_EXTRA_INDEX_URL:-}
    restart: "no"
    command:
      - sh
      - -ec
      - |
        installcast status /project/installcast.yaml
        installcast deploy /project/installcast.yaml "$$AIRFLOW_HOME"
        printf '{"admin": "%s"}' "$$AIRFLOW_PASSWORD" >"$$AIRFLOW_HOME/simple_auth_manager_passwords.json.generated"
        airflow db migrate
        airflow pools import "$$AIRFLOW_HOME/installcast_pools.json"
    environment:
      <<: *airflow-environment
      AIRFLOW_PASSWORD: ${AIRFLOW_PASSWORD:?make .env as docs/cluster.md says}
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}

  api-server:
    <<: *airflow
    command: airflow api-server
    ports: ["127.0.0.1:${AIRFLOW_PORT:-8080}:8080"]
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://127.0.0.1:8080/api/v2/version"]

  dag-processor:
    <<: *airflow
    command: airflow dag-processor
    healthcheck:
      <<: *health
      test: [CMD, airflow, jobs, check, --job-type, DagProcessorJob, --local]

  scheduler:
    <<: *airflow
    command: airflow scheduler --skip-serve-logs
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://127.0.0.1:8974/health"]

  triggerer:
    <<: *airflow
    command: airflow triggerer --skip-serve-logs
    healthcheck:
      <<: *health
      test: [CMD, airflow, jobs, check, --job-type, TriggererJob, --local]

  worker:
    <<: *airflow
    command: airflow celery worker --skip-serve-logs
    deploy: {replicas: "${WORKERS:-2}"}
    depends_on:
      <<: *after-setup
      api-server: {condition: service_healthy}
      mlflow: {condition: service_healthy}
    healthcheck:
      <<: *health
      interval: 1m
      test:
        - CMD-SHELL
        - celery --app airflow.providers.celery.executors.celery_executor.app inspect ping -d "celery@$$(hostname)"

  ranker:
    <<: *installcast
    command: installcast serve /project/installcast.yaml --host 0.0.0.0 --port 8000
    environment:
      <<: *s3-client
      INSTALLCAST_SERVING_TOKEN: ${INSTALLCAST_SERVING_TOKEN:-}
    ports: ["127.0.0.1:${RANKER_PORT:-8000}:8000"]
    volumes: [*project]
    depends_on: *after-setup
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://127.0.0.1:8000/health"]

volumes:
  airflow:
  mlflow:
  postgres:
  s3:
