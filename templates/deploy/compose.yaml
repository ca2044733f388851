# From the root of a checkout: docker compose -f templates/deploy/compose.yaml up -d --build
# Run it again after you change .env or agent.toml, which both belong in that root.
# .env needs AGENT_HTTP_TOKEN, per-user mode or AGENT_HTTP_PUBLIC. Put a value that has a $ or a # in single quotes.
name: davepi-agent

services:
  balancer:
    image: nginx:1.30-alpine
    restart: unless-stopped
    depends_on: [agent]
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro"]
    # HTTP, Slack's webhook and WhatsApp's. Put TLS in front of those that you use.
    ports: ["127.0.0.1:5070:5070", "127.0.0.1:5061:5061", "127.0.0.1:5062:5062"]
    ulimits: {nofile: 65536}

  agent:
    build: {context: ../.., dockerfile: templates/deploy/Dockerfile}
    restart: unless-stopped
    deploy: {replicas: 2}
    depends_on: [redis]
    networks: [default, store]
    env_file: ../../.env
    # With these, localhost in DAVEPI_URL or a model's URL still means this machine. On Linux, that server must listen
    # on Docker's bridge too: for Ollama, set OLLAMA_HOST=172.17.0.1.
    extra_hosts: ["host.docker.internal:host-gateway"]
    entrypoint: [python, -m, davepi_agent.templates.deploy.entrypoint]
    command: [davepi-agent, serve]
    # Mount each file that .env names, such as AGENT_MCP_SERVERS or SSL_CERT_FILE. User 10001 must be able to read it.
    # volumes: ["../../mcp-servers.json:/app/mcp-servers.json:ro"]
    environment:
      STORE_URL: redis://redis:6379
      AGENT_HTTP_HOST: 0.0.0.0
      AGENT_HTTP_PORT: 5070
      SLACK_PORT: 5061
      WHATSAPP_PORT: 5062
      # The balancer. Add one for each proxy in front of it.
      AGENT_HTTP_PROXIES: 1
    init: true
    stop_grace_period: 60s
    ulimits: {nofile: 65536}

  redis:
    image: redis:8-alpine
    restart: unless-stopped
    # A write that Redis forgot could let a message run twice, so each reaches the disk before its reply.
    command: redis-server --appendonly yes --appendfsync always --maxmemory-policy noeviction
    # It has no password, and only the replicas can reach it.
    networks: [store]
    volumes: ["redis:/data"]

networks:
  store: {internal: true}

volumes:
  redis:
