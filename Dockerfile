ARG BASE_IMAGE=python:3.12-slim

# The libraries have a layer of their own, which a change to tamis reuses. pip compiles the byte code.
FROM ${BASE_IMAGE} AS libraries
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
COPY requirements.lock /opt/tamis/
RUN python -m venv /opt/tamis \
    && /opt/tamis/bin/pip install --no-deps --only-binary :all: -r /opt/tamis/requirements.lock

# The compiler stays in this stage. The official images have Python's headers, and Debian's own Python has not.
FROM ${BASE_IMAGE} AS package
RUN headers=$(python -c "import sysconfig; print(sysconfig.get_path('include'))") \
    && apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends gcc libc6-dev \
        $([ -e "$headers/Python.h" ] || echo python3-dev)
COPY --from=libraries /opt/tamis /opt/tamis
WORKDIR /source
COPY pyproject.toml setup.py README.md ./
COPY service service
ARG CFLAGS="-O3 -g0"
RUN /opt/tamis/bin/pip install --no-cache-dir --disable-pip-version-check --no-deps --root /staged .

FROM ${BASE_IMAGE}
ENV PATH=/opt/tamis/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    TAMIS_HTTP_HOST=0.0.0.0 \
    TAMIS_EMBEDDED=false \
    TAMIS_DATA_DIR=/var/lib/tamis
WORKDIR /app
RUN useradd --uid 10001 --user-group --no-log-init --home-dir /var/lib/tamis --shell /usr/sbin/nologin tamis \
    && install -d -o tamis -g root -m 770 /var/lib/tamis
COPY --from=libraries /opt/tamis /opt/tamis
COPY --from=package /staged/opt/tamis /opt/tamis
COPY dataflow.yaml ./
COPY operators operators
# The base ships no byte code for the standard library: the import writes it for the modules that tamis uses.
RUN python -c "import tamis.cli, tamis.launch, tamis.kafka" \
    && python -m compileall -q operators \
    && chmod -R a+rX /app
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["python", "-IS", "-c", \
    "import http.client, os, sys; \
    api = http.client.HTTPConnection('127.0.0.1', int(os.environ.get('TAMIS_HTTP_PORT') or 8000), timeout=4); \
    api.request('GET', '/healthz'); sys.exit(api.getresponse().status != 200)"]
# No shell stands between: tamis is PID 1, and commits on SIGTERM.
ENTRYPOINT ["tamis"]
CMD ["run"]
