# PostgreSQL, the API and two workers. The secrets have no defaults: see docs/operations.md.
name: regimes

include:
  - monitoring/compose.yml

x-regimes: &regimes
  build: .
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    postgres:
      condition: service_healthy

x-database: &database
  REGIMES_DATABASE_URL: postgresql://regimes@postgres/regimes
  # Outside the URL, a password needs no escaping.
  PGPASSWORD: &password ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env to a long random secret}

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: regimes
      POSTGRES_PASSWORD: *password
    volumes:
      # On a volume that PostgreSQL 15 wrote, the server refuses to start. docs/operations.md has the upgrade steps.
      - postgres:/var/lib/postgresql
    healthcheck:
      # Over TCP, because the server that sets up a new volume answers on the socket alone, and then stops.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=regimes]
      interval: 2s
      retries: 30

  api:
    <<: *regimes
    command: [serve, --live, --no-worker]
    environment:
      <<: *database
      REGIMES_ADMIN_KEY: ${REGIMES_ADMIN_KEY:?set REGIMES_ADMIN_KEY in .env to a long random secret}
      REGIMES_SAMPLES: ${REGIMES_SAMPLES:-}
      REGIMES_OPEN_READS: ${REGIMES_OPEN_READS:-}
      REGIMES_ALLOWED_HOSTS: ${REGIMES_ALLOWED_HOSTS:-localhost}
      REGIMES_CORS_ORIGINS: ${REGIMES_CORS_ORIGINS:-}
    ports:
      - ${REGIMES_PUBLISH:-127.0.0.1:8000}:8000

  worker:
    <<: *regimes
    command: [worker]
    environment:
      <<: *database
      REGIMES_FRED_KEY: ${REGIMES_FRED_KEY:-}
    deploy:
      replicas: 2
    healthcheck:
      # A worker has no port. The others take over its jobs when its heartbeat stops.
      disable: true

volumes:
  postgres:
