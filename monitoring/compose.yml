# Prometheus and Grafana: `docker compose --profile monitoring up`. See docs/operations.md.
services:
  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    restart: unless-stopped
    configs:
      - source: regimes_key
        target: /run/secrets/regimes_key
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    # No port is published: Prometheus asks for no password, and it holds every model's answers.

  grafana:
    image: grafana/grafana:12.1.0
    profiles: [monitoring]
    restart: unless-stopped
    depends_on: [prometheus]
    # Without a password Grafana would start as admin/admin. Compose's own check would bind those who use no profile.
    # The script has no dollar sign, because Compose 2.29 interpolates an included file twice.
    entrypoint:
      - sh
      - -c
      - printenv GF_SECURITY_ADMIN_PASSWORD | grep -q . && exec /run.sh; echo "Set GRAFANA_PASSWORD in .env" >&2; exit 1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:-}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/regimes.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports:
      - ${GRAFANA_PUBLISH:-127.0.0.1:3000}:3000

# Not a secret: in an included file, Compose 2.29 rejects one that comes from the environment.
configs:
  regimes_key:
    content: ${PROMETHEUS_KEY:-unset}

volumes:
  prometheus:
  grafana:
