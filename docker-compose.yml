# Kafka, a producer, a worker, a subscriber, the dashboard at http://localhost:8050, and
# predictions at http://localhost:8080/predict. From the host, the broker is localhost:9092.

x-streamreg: &streamreg
  build: .
  environment:
    STREAMREG_BROKER: kafka:19092
  depends_on:
    kafka:
      condition: service_healthy
  # A missing topic is an error, so a service that starts before its topic exists tries again.
  restart: on-failure

services:
  kafka:
    image: apache/kafka:4.2.0
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka:/var/lib/kafka/data
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://localhost:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:19092"]
      interval: 10s
      timeout: 20s
      retries: 12

  producer:
    <<: *streamreg
    command: python producers/sensor.py --count 100000 --rate 50

  worker:
    <<: *streamreg
    command: streamreg run --name sensor --input sensor --target reference --key sensor --time time

  subscriber:
    <<: *streamreg
    command: streamreg subscribe sensor.predictions --from-start

  dashboard:
    <<: *streamreg
    command: streamreg dashboard --name sensor --listen 0.0.0.0:8050
    ports:
      - 127.0.0.1:8050:8050

  serve:
    <<: *streamreg
    # Its port is open to this machine alone. For any other, set STREAMREG_TOKEN instead.
    command: streamreg serve --name sensor --listen 0.0.0.0:8080 --no-token
    ports:
      - 127.0.0.1:8080:8080

volumes:
  kafka:
