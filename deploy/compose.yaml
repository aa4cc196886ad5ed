# In this folder: sh make-secrets.sh secrets && docker compose up --build --detach
name: earwitness

x-confined: &confined
  restart: unless-stopped
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 20s
  logging:
    driver: local

x-earwitness: &earwitness
  <<: *confined
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    EARWITNESS_CONFIG: /etc/earwitness.yaml
    EARWITNESS_NATS_URL: tls://nats:4222
    EARWITNESS_NATS_TLS_CA: /run/secrets/ca
  secrets: [ca]
  configs:
    - {source: settings, target: /etc/earwitness.yaml}
  volumes: [/var/lib/earwitness]
  tmpfs: [/tmp]
  depends_on:
    nats: {condition: service_healthy}

x-ready: &ready
  test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8080/readyz')"]
  interval: 10s
  start_period: 5m

# Workers make the streams, which ingest may not.
x-after-track: &after-track
  track: {condition: service_healthy}

services:
  nats:
    <<: *confined
    image: nats:2.15-alpine
    user: "10001:10001"
    command: [nats-server, -c, /etc/nats/server.conf, -sd, /data, -m, "8222"]
    env_file: secrets/nats.env
    environment:
      NATS_CERT: /run/secrets/certificate
      NATS_KEY: /run/secrets/key
    secrets: [certificate, key]
    volumes: ["./nats:/etc/nats:ro", "nats:/data"]
    ports: ["${BIND:-127.0.0.1}:4222:4222"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
      interval: 3s
      start_period: 1m
    depends_on:
      nats-volume: {condition: service_completed_successfully}

  # A new volume belongs to root.
  nats-volume:
    image: nats:2.15-alpine
    entrypoint: [chown, "10001:10001", /data]
    network_mode: none
    volumes: ["nats:/data"]

  screen:
    <<: *earwitness
    command: worker screen --http 127.0.0.1:8080
    env_file: [secrets/screen.env]
    healthcheck: *ready

  track:
    <<: *earwitness
    command: worker track --http 127.0.0.1:8080
    env_file: [secrets/track.env]
    healthcheck: *ready

  investigate:
    <<: *earwitness
    command: worker investigate --http 127.0.0.1:8080
    env_file: [secrets/investigate.env]
    healthcheck: *ready

  ingest:
    <<: *earwitness
    command: ingest --http 0.0.0.0:8080
    env_file: [secrets/ingest.env]
    ports: ["${BIND:-127.0.0.1}:8081:8080"]
    healthcheck: *ready
    depends_on: *after-track

  console:
    <<: *earwitness
    command: console --http 0.0.0.0:8080
    env_file: [secrets/console.env]
    ports: ["${BIND:-127.0.0.1}:8080:8080"]
    healthcheck:
      <<: *ready
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8080/healthz')"]
    depends_on: *after-track

configs:
  settings: {file: earwitness.yaml}

secrets:
  ca: {file: secrets/ca.pem}
  certificate: {file: secrets/server.pem}
  key: {file: secrets/server-key.pem}

volumes:
  nats:
