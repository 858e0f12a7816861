# The demo on real parts. Every port is on loopback.
#   serve http://127.0.0.1:8001/predict
#   streamfit http://127.0.0.1:8000   Grafana http://127.0.0.1:3000   Prometheus http://127.0.0.1:9090
name: streamfit

x-streamfit: &streamfit
  build:
    context: .
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  cap_drop: [ALL]

x-health: &health
  interval: 5s
  timeout: 10s
  retries: 12
  start_period: 30s

services:
  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    # The image drops its own defaults once any property is set, so all are here.
    environment:
      CLUSTER_ID: c3RyZWFtZml0LWRlbW8tMQ
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:29093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:29092,CONTROLLER://:29093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,CONTAINERS://kafka:29092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_RETENTION_HOURS: 24
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1
    healthcheck:
      <<: *health
      # Healthy once the topic exists, which the services after it rely on.
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:29092 --create --if-not-exists --topic streamfit-demo
      interval: 15s

  producer:
    <<: *streamfit
    command: demo --brokers kafka:29092 --feed-only
    depends_on:
      kafka: {condition: service_healthy}

  streamfit:
    <<: *streamfit
    command: run --brokers kafka:29092 --topic streamfit-demo --state /state --listen 0.0.0.0:8000 --allow-remote
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["state:/state"]
    stop_grace_period: 30s
    depends_on:
      kafka: {condition: service_healthy}
    healthcheck: &ready
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]

  serve:
    <<: *streamfit
    command: serve /state --listen 0.0.0.0:8000 --allow-remote
    ports: ["127.0.0.1:8001:8000"]
    volumes: ["state:/state:ro"]
    depends_on:
      streamfit: {condition: service_healthy}
    healthcheck: *ready

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:12.3.1
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    # Anyone on this machine may look, and nobody may log in.
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/streamfit.json
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  kafka:
  state:
  prometheus:
  grafana:
