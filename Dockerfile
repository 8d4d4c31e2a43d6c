# `docker build .` trains and serves. `docker build --target serve .` only serves, and is far smaller.
# The base needs Python 3.11 to 3.14 as `python3`, with its venv module.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
# pip reads these.
ARG PIP_INDEX_URL
ARG PIP_EXTRA_INDEX_URL
# Any value takes CUDA's builds of PyTorch and ONNX Runtime, as the `gpu` service of docker-compose.yml does.
ARG CUDA
RUN python3 -m venv /opt/modelkiln
ENV PATH=/opt/modelkiln/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /source
# The dependencies come first, so that a change to the code does not install them again.
COPY pyproject.toml constraints.txt install.py ./

FROM build AS build-serve
# For `strip`. This stage is not part of the image.
RUN apt-get update && apt-get install --yes --no-install-recommends binutils
RUN python install.py serve ${CUDA:+--cuda}
COPY . .
RUN pip install --no-deps . && pip uninstall --yes pip setuptools

FROM build AS build-full
RUN python install.py full ${CUDA:+--cuda}
COPY . .
RUN pip install --no-deps .

FROM ${BASE} AS runtime
RUN useradd --uid 10001 --no-create-home modelkiln && install --directory --mode 700 --owner modelkiln /data
ENV PATH=/opt/modelkiln/bin:$PATH MODELKILN_HOST=0.0.0.0 MODELKILN_PORT=8000 MODELKILN_DATA_DIR=/data
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s CMD ["python", "-c", \
    "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', os.environ['MODELKILN_PORT']); c.request('GET', '/health/ready'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["modelkiln"]
CMD ["serve"]

FROM runtime AS serve
COPY --from=build-serve /opt/modelkiln /opt/modelkiln
USER 10001

FROM runtime AS full
# LightGBM's wheel leaves OpenMP to the system.
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
COPY --from=build-full /opt/modelkiln /opt/modelkiln
USER 10001
