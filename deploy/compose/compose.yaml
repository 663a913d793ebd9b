# A fleet on one host. docs/deploy.md says how to start it.
name: muster

x-muster: &muster
  image: ${MUSTER_IMAGE:-muster}
  # The image is yours to build: one of this name in a public registry would be a stranger's.
  pull_policy: never
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    nats: { condition: service_healthy }

x-environment: &environment
  MUSTER_CONFIG: /etc/muster/muster.toml
  MUSTER_NATS__TOKEN_ENV: NATS_TOKEN
  NATS_TOKEN: ${NATS_TOKEN:?set it in .env}

services:
  nats:
    image: ${NATS_IMAGE:-nats:2.10.27-alpine}
    restart: unless-stopped
    command: [nats-server, --config, /etc/nats/nats.conf, --store_dir, /data, --http_port, "8222"]
    environment:
      QUOTED_NATS_TOKEN: '"${NATS_TOKEN:?set it in .env}"'
    volumes:
      - ./nats.conf:/etc/nats/nats.conf:ro,z
      - nats:/data
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
      interval: 3s
      start_period: 2m

  coordinator:
    <<: *muster
    command: [coordinator, --nats, "nats://nats:4222", --listen, "0.0.0.0:7480"]
    environment:
      <<: *environment
      MUSTER_TOKEN: ${MUSTER_TOKEN:?set it in .env}
    # Named API tokens, webhook secrets and forges' write tokens.
    env_file: [{ path: coordinator.env, required: false }]
    ports: ["127.0.0.1:${COORDINATOR_PORT:-7480}:7480"]
    volumes:
      - ./muster.toml:/etc/muster/muster.toml:ro,z
      # Room for the commits that it pushes. Nothing in it needs to last.
      - /var/lib/muster
    healthcheck:
      test: [CMD, muster, status, --server, "http://127.0.0.1:7480"]
      interval: 5s

  worker:
    <<: *muster
    # The workers share one engine, so each must be told its share of it.
    command: [worker, --nats, "nats://nats:4222", --listen, "0.0.0.0:7481", --slots, "${WORKER_SLOTS:-4}"]
    environment: *environment
    # Model keys and forges' read tokens.
    env_file: [{ path: worker.env, required: false }]
    group_add: ["${DOCKER_GID:?set it in .env to the id of the group that owns the Docker socket}"]
    volumes:
      # Whoever can use this socket is root on the host.
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      - ./muster.toml:/etc/muster/muster.toml:ro,z
      - cache:/var/lib/muster
    # A draining worker waits up to 15 minutes for the model calls that are out.
    stop_grace_period: 16m

  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    restart: unless-stopped
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ../prometheus:/etc/prometheus:ro,z
      - prometheus:/prometheus

  grafana:
    image: ${GRAFANA_IMAGE:-grafana/grafana:11.6.0}
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/muster.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ../grafana/datasource.yaml:/etc/grafana/provisioning/datasources/muster.yaml:ro,z
      - ../grafana/provider.yaml:/etc/grafana/provisioning/dashboards/muster.yaml:ro,z
      - ../grafana/dashboard.json:/etc/grafana/dashboards/muster.json:ro,z
      - grafana:/var/lib/grafana

volumes:
  nats:
  cache:
  prometheus:
  grafana:
