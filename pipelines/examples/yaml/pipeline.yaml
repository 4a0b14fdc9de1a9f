# STREAM=orders NATS_URL=nats://HOST:PORT millrace run --config pipeline.yaml
pipelines:
  - stream: ${STREAM:-orders}
    group: example-yaml
    sink:
      url: ${NATS_URL}/orders.{partition}
      create_stream: ORDERS
    # Records that NATS can never take are printed, with the reason.
    dead_letter: stdout
