# Temporal and Jaeger for people who use Docker. docs/dev-stack.md shows how to run a worker against them.
name: flowpost

services:
  temporal:
    image: temporalio/temporal:1.7.0
    command: server start-dev --ip 0.0.0.0 --db-filename /home/temporal/temporal.db
    ports:
      - 127.0.0.1:${FLOWPOST_PORT:-7233}:7233
      - 127.0.0.1:${FLOWPOST_UI_PORT:-8233}:8233
    volumes:
      # The image's user can write to its home, but not to a volume mounted on a new path.
      - temporal:/home/temporal

  jaeger:
    image: jaegertracing/jaeger:2.11.0
    ports:
      - 127.0.0.1:${FLOWPOST_JAEGER_PORT:-16686}:16686
      - 127.0.0.1:${FLOWPOST_OTLP_PORT:-4318}:4318

volumes:
  temporal:
