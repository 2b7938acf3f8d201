# docker compose -f localstack/compose.yml up --wait && npm run deploy:localstack
name: ferry

services:
  localstack:
    # Later tags need LOCALSTACK_AUTH_TOKEN.
    image: localstack/localstack:${LOCALSTACK_TAG:-4.14.0}
    ports: ["127.0.0.1:4566:4566"]
    environment:
      LOCALSTACK_AUTH_TOKEN: ${LOCALSTACK_AUTH_TOKEN:-}
      LAMBDA_DOCKER_NETWORK: ferry_default
      # The functions are declared as arm64, and hold no native code.
      LAMBDA_IGNORE_ARCHITECTURE: "1"
    # LocalStack starts a container for each function.
    volumes: ["/var/run/docker.sock:/var/run/docker.sock"]

  search:
    image: opensearchproject/opensearch:2.19.1
    ports: ["127.0.0.1:9200:9200"]
    environment:
      discovery.type: single-node
      DISABLE_INSTALL_DEMO_CONFIG: "true"
      DISABLE_SECURITY_PLUGIN: "true"
      OPENSEARCH_JAVA_OPTS: -Xms512m -Xmx512m
    healthcheck:
      test: [CMD, curl, -fs, "http://127.0.0.1:9200/_cluster/health?wait_for_status=yellow"]
      interval: 3s
      retries: 60

  postgres:
    image: postgres:17
    ports: ["127.0.0.1:5432:5432"]
    environment:
      POSTGRES_USER: ferry
      POSTGRES_PASSWORD: sample-password
    volumes: ["./sample.sql:/docker-entrypoint-initdb.d/sample.sql:ro"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, ferry]
      interval: 3s
      retries: 60

  partner-sftp:
    image: atmoz/sftp:alpine
    command: sample-user:sample-password:::incoming
    ports: ["127.0.0.1:2222:22"]

  partner-ftp:
    image: delfer/alpine-ftp-server
    environment:
      USERS: sample-user|sample-password
    ports: ["127.0.0.1:2121:21", "127.0.0.1:21000-21010:21000-21010"]
