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

FROM python:3.14-slim
# Charts are drawn with the machine's fonts.
RUN apt-get update \
    && apt-get install -y --no-install-recommends fonts-noto-core fonts-noto-cjk \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /data agent
COPY --from=build /opt/davepi-agent /opt/davepi-agent
# On this address the daemon starts only with AGENT_HTTP_TOKEN, per-user mode or AGENT_HTTP_PUBLIC.
ENV PATH=/opt/davepi-agent/bin:$PATH AGENT_HTTP_HOST=0.0.0.0 PORT=5070
USER 10001
# Without STORE_URL, the SQLite file is kept here.
WORKDIR /data
VOLUME /data
EXPOSE 5070 5061 5062
HEALTHCHECK CMD ["python", "-c", "import os, urllib.request as r; r.urlopen(f'http://127.0.0.1:{os.environ[\"PORT\"]}/health')"]
CMD ["davepi-agent", "serve"]
