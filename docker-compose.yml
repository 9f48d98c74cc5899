# PostgreSQL, Redis, the server and its workers. docs/deployment.md says how to make the secrets.

# No `image`: services that build one name at once can collide, and compose may look for the name in a registry.
x-polyevo: &polyevo
  build:
    context: .
    target: cpu
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-database: &database
  POLYEVO_DATABASE_URL: postgresql+psycopg://polyevo:${POSTGRES_PASSWORD:?must be set}@postgres:5432/polyevo

x-broker: &broker
  POLYEVO_BROKER_URL: redis://:${REDIS_PASSWORD:?must be set}@redis:6379/0

# Workers run generated code, so they get neither the database nor a token.
x-worker: &worker
  <<: *polyevo
  environment: *broker
  depends_on:
    redis:
      condition: service_healthy
  # Only a shell, since anything heavier would disturb the timings.
  healthcheck:
    test: ["CMD-SHELL", 'find "$$POLYEVO_HOME/heartbeat" -mmin -1 | grep -q .']
    interval: 30s
    start_period: 30s

services:
  postgres:
    image: postgres:15-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: polyevo
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?must be set}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, on which the server that the image starts to set itself up does not listen.
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--port", "5432", "--username", "polyevo"]
      interval: 5s
      retries: 12

  # It holds nothing that must last.
  redis:
    image: redis:7-bookworm
    restart: unless-stopped
    command: ["redis-server", "--save", "", "--requirepass", "${REDIS_PASSWORD:?must be set}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?must be set}
    healthcheck:
      test: ["CMD-SHELL", "redis-cli -p 6379 ping | grep -q PONG"]
      interval: 5s
      retries: 12

  migrate:
    <<: *polyevo
    restart: "no"
    command: ["db", "upgrade"]
    environment: *database
    depends_on:
      postgres:
        condition: service_healthy

  server:
    <<: *polyevo
    command: ["serve", "--host", "0.0.0.0", "--port", "8000"]
    environment:
      <<: [*database, *broker]
      POLYEVO_TOKEN: ${POLYEVO_TOKEN:?must be set}
      POLYEVO_READ_TOKEN: ${POLYEVO_READ_TOKEN:-}
      POLYEVO_TRUSTED_PROXIES: ${POLYEVO_TRUSTED_PROXIES:-}
    # It speaks plain HTTP, in which the tokens can be read. docs/deployment.md says how to put TLS in front.
    ports:
      - "${POLYEVO_ADDRESS:-127.0.0.1}:${POLYEVO_PORT:-8000}:8000"
    volumes:
      - home:/var/lib/polyevo
      - hush:/var/lib/polyevo/hush
    depends_on:
      migrate:
        condition: service_completed_successfully
      redis:
        condition: service_healthy
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz', timeout=9)"]
      interval: 30s
      timeout: 10s
      start_period: 30s

  worker:
    <<: *worker
    command: ["worker", "--device", "cpu", "--heartbeat-file", "/var/lib/polyevo/heartbeat"]
    # A lock there tells the server when this worker is timing.
    volumes:
      - hush:/var/lib/polyevo/hush:ro

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      target: cuda
    command: ["worker", "--device", "cuda", "--heartbeat-file", "/var/lib/polyevo/heartbeat"]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              device_ids: ["${POLYEVO_GPU:-0}"]
              capabilities: [gpu]

volumes:
  database:
  home:
  hush:
