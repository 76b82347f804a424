# Three nodes, an S3 server, Prometheus, Grafana and a sample tenant. See docs/docker.md.
name: terrace

x-s3-credentials: &s3-credentials
  AWS_ACCESS_KEY_ID: terrace
  AWS_SECRET_ACCESS_KEY: terrace-sample

x-checks: &checks
  interval: 5s
  timeout: 5s
  start_period: 1m

# A restarted container may have a new IP address, so nodes listen on every address and know each other by name.
x-node: &node
  build: .
  restart: unless-stopped
  stop_grace_period: 1m # A node hands its partitions over before it exits.
  environment:
    <<: *s3-credentials
    AWS_EC2_METADATA_DISABLED: "true"
    TERRACE_META_CLUSTER: 1=terrace-1:2380,2=terrace-2:2380,3=terrace-3:2380
    TERRACE_META_ADDR: 0.0.0.0:2380
    TERRACE_PEER_ADDR: 0.0.0.0:3181
    TERRACE_KAFKA_ADDR: 0.0.0.0:9092
    TERRACE_HTTP_ADDR: 0.0.0.0:9680
    TERRACE_ALLOW_ANONYMOUS: "true"
    TERRACE_ALLOW_PLAINTEXT: "true"
    TERRACE_DATA_DIR: /var/lib/terrace/data
    TERRACE_JOURNAL_DIR: /var/lib/terrace/journal
    TERRACE_LEDGER_DIR: /var/lib/terrace/ledgers
    TERRACE_MEMORY_LIMIT: 512MiB
  healthcheck:
    <<: *checks
    test: [CMD, curl, -fsS, "http://127.0.0.1:9680/readyz"]

services:
  terrace-1:
    <<: *node
    hostname: terrace-1
    command:
      - serve
      - --node-id=1
      - --kafka-advertise=terrace-1:9092
      - --peer-advertise=terrace-1:3181
      - --listener=host=0.0.0.0:19092,advertise=127.0.0.1:19092
    ports:
      - 127.0.0.1:19092:19092
      - 127.0.0.1:9680:9680
    volumes:
      - data-1:/var/lib/terrace/data
      - journal-1:/var/lib/terrace/journal
      - ledgers-1:/var/lib/terrace/ledgers

  terrace-2:
    <<: *node
    hostname: terrace-2
    command:
      - serve
      - --node-id=2
      - --kafka-advertise=terrace-2:9092
      - --peer-advertise=terrace-2:3181
      - --listener=host=0.0.0.0:29092,advertise=127.0.0.1:29092
    ports:
      - 127.0.0.1:29092:29092
      - 127.0.0.1:9681:9680
    volumes:
      - data-2:/var/lib/terrace/data
      - journal-2:/var/lib/terrace/journal
      - ledgers-2:/var/lib/terrace/ledgers

  terrace-3:
    <<: *node
    hostname: terrace-3
    command:
      - serve
      - --node-id=3
      - --kafka-advertise=terrace-3:9092
      - --peer-advertise=terrace-3:3181
      - --listener=host=0.0.0.0:39092,advertise=127.0.0.1:39092
    ports:
      - 127.0.0.1:39092:39092
      - 127.0.0.1:9682:9680
    volumes:
      - data-3:/var/lib/terrace/data
      - journal-3:/var/lib/terrace/journal
      - ledgers-3:/var/lib/terrace/ledgers

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1 # Its inner servers stay inside the container.
      - -ip.bind=127.0.0.1
      - -master.peers=none
      - -master.telemetry=false
      - -master.volumePreallocate=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=64
      - -volume.preStopSeconds=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.iceberg=0
    environment: *s3-credentials
    ports:
      - 127.0.0.1:8333:8333
    volumes:
      - s3:/data
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  setup:
    build: .
    entrypoint: [sh, /etc/terrace/setup.sh]
    environment:
      <<: *s3-credentials
      S3_ENDPOINT: http://s3:8333
      TERRACE_SERVER: http://terrace-1:9680
    volumes:
      - ./deploy/setup.sh:/etc/terrace/setup.sh:ro
    depends_on:
      terrace-1: {condition: service_healthy}
      terrace-2: {condition: service_healthy}
      terrace-3: {condition: service_healthy}
      s3: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./deploy/prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/prometheus/rules.yml:/etc/prometheus/rules.yml:ro
      - prometheus:/prometheus
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
    depends_on:
      # `up --wait` takes a container that exits for a failure, unless another waits for it to complete.
      setup: {condition: service_completed_successfully}

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_ANALYTICS_FEEDBACK_LINKS_ENABLED: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      # Anyone may look, and there is no account to log in to.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/terrace.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ./deploy/grafana/provider.yml:/etc/grafana/provisioning/dashboards/terrace.yml:ro
      - ./deploy/grafana/dashboard.json:/etc/grafana/dashboards/terrace.json:ro
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
    depends_on:
      prometheus: {condition: service_healthy}

volumes:
  data-1:
  journal-1:
  ledgers-1:
  data-2:
  journal-2:
  ledgers-2:
  data-3:
  journal-3:
  ledgers-3:
  s3:
  prometheus:
