# envbisect itself, for a machine that does not run Linux. The README has the commands.
ARG BASE=debian:12-slim
FROM ${BASE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git python3 python3-venv \
    && rm -rf /var/lib/apt/lists/*
COPY . /src
RUN python3 -m venv /opt/envbisect && /opt/envbisect/bin/pip install --no-cache-dir /src && rm -rf /src
ENV ENVBISECT_CACHE=/cache
WORKDIR /work
ENTRYPOINT ["/opt/envbisect/bin/envbisect"]
