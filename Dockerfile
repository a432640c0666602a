FROM python:3.15-slim AS build
# hmmlearn has no wheel for Python 3.15, and builds from source.
RUN apt-get update && apt-get install --yes --no-install-recommends g++
WORKDIR /src
COPY . .
RUN python -m venv /opt/regimes \
    && /opt/regimes/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.15-slim
COPY --from=build /opt/regimes /opt/regimes
RUN useradd --uid 10001 --create-home regimes \
    && install -d -o regimes -m 700 /data /var/cache/regimes
# Numba loads kernels only from a directory that it can also write to.
ENV PATH=/opt/regimes/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/regimes \
    REGIMES_HOME=/data \
    REGIMES_HOST=0.0.0.0 \
    REGIMES_PORT=8000
USER 10001
RUN python -m regime_service.warm_up
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client, os; api = http.client.HTTPConnection('127.0.0.1', int(os.environ['REGIMES_PORT'])); api.request('GET', '/readyz'); raise SystemExit(api.getresponse().status != 200)"]
ENTRYPOINT ["regimes"]
CMD ["serve"]
