# From the root of a checkout: docker build -f templates/deploy/Dockerfile -t davepi-agent .
FROM python:3.14-slim AS build
WORKDIR /src
# By name, so that no .env gets into a layer.
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY davepi_agent davepi_agent
COPY channels channels
COPY templates templates
RUN python -m venv /opt/davepi-agent \
    && /opt/davepi-agent/bin/pip install --no-cache-dir -c constraints.txt '.[redis]'
# The brackets make agent.toml optional.
COPY LICENSE agent.tom[l] /app/
RUN chmod -R a+rX /app

FROM python:3.14-slim
# Charts are drawn with the machine's fonts.
RUN apt-get update \
    && apt-get install -y --no-install-recommends fonts-noto-core fonts-noto-cjk \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /data agent
COPY --from=build /opt/davepi-agent /opt/davepi-agent
COPY --from=build /app /app
# On this address the daemon starts only with AGENT_HTTP_TOKEN, per-user mode or AGENT_HTTP_PUBLIC.
ENV PATH=/opt/davepi-agent/bin:$PATH AGENT_HTTP_HOST=0.0.0.0 PORT=5070
ENV STORE_URL=file:/data/davepi-agent-store.json
USER 10001
WORKDIR /app
VOLUME /data
EXPOSE 5070 5061 5062
# With http.client, because urllib would send this to HTTP_PROXY.
HEALTHCHECK CMD python -c "import http.client as h; c = h.HTTPConnection('127.0.0.1', ${AGENT_HTTP_PORT:-$PORT}); c.request('GET', '/health'); exit(c.getresponse().status != 200)"
CMD ["davepi-agent", "serve"]
