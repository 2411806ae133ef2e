# One server, with its catalog in Postgres. docs/deployment.md says how to start it.
name: skep

services:
  skep:
    image: skep
    build: {context: .., dockerfile: docker/Dockerfile}
    environment:
      SKEP_METASTORE: postgres://skep:${POSTGRES_PASSWORD:?choose one, of letters and digits}@postgres/skep
    ports: ["127.0.0.1:10000:10000", "127.0.0.1:10001:10001"]
    volumes: ["data:/var/lib/skep"]
    read_only: true
    cap_drop: [ALL]
    # Running statements get 30 seconds to end.
    stop_grace_period: 40s
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: skep
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose one, of letters and digits}
    volumes: ["catalog:/var/lib/postgresql/data"]
    healthcheck:
      # While it first sets itself up, Postgres answers only on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=skep]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  data:
  catalog:
