# docker compose -f docker/compose.yaml up --build
# seq 100 | docker compose -f docker/compose.yaml run --rm -T put
#
# The workers' pages are at http://localhost:8081 and :8082, and traces at http://localhost:16686.
name: millrace

x-millrace: &millrace
  build:
    context: ..
    dockerfile: docker/Dockerfile

x-client: &client
  <<: *millrace
  environment:
    AWS_REGION: us-east-1
    AWS_ACCESS_KEY_ID: local
    AWS_SECRET_ACCESS_KEY: local
    AWS_EC2_METADATA_DISABLED: "true"
    AWS_ENDPOINT_URL_KINESIS: http://aws:4567
    AWS_ENDPOINT_URL_DYNAMODB: http://aws:8000
    NATS_URL: nats://nats:4222
    OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: http://jaeger:4318/v1/traces
  depends_on: [aws, nats, jaeger]

x-worker: &worker
  <<: *client
  command: [run, --config, /etc/millrace/pipeline.yaml, --admin, "0.0.0.0:8080"]
  volumes: ["./pipeline.yaml:/etc/millrace/pipeline.yaml:ro"]
  # A worker exits if a server is not up yet.
  restart: on-failure
  # Compose's default of 10 s is no longer than the drain.
  stop_grace_period: 45s

services:
  aws:
    <<: *millrace
    command: [local, --kinesis, "0.0.0.0:4567", --dynamodb, "0.0.0.0:8000", --nats, "off", --stream, "orders:4"]
    ports: ["127.0.0.1:4567:4567", "127.0.0.1:8000:8000"]

  nats:
    image: nats:2
    command: [--jetstream]
    ports: ["127.0.0.1:4222:4222"]

  jaeger:
    image: jaegertracing/all-in-one:1.62.0
    ports: ["127.0.0.1:16686:16686"]
    environment:
      COLLECTOR_OTLP_HTTP_HOST_PORT: 0.0.0.0:4318

  worker-1:
    <<: *worker
    ports: ["127.0.0.1:8081:8080"]

  worker-2:
    <<: *worker
    ports: ["127.0.0.1:8082:8080"]

  put:
    <<: *client
    profiles: [tools]
    command: [put, --stream, orders, --aggregate]
