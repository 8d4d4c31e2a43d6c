# The base needs Python 3.11 or later as `python3`, with its venv module.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
# pip reads these. PyTorch's index of CPU builds, as the extra one, leaves out the CUDA libraries.
ARG PIP_INDEX_URL
ARG PIP_EXTRA_INDEX_URL
# The build of ONNX Runtime. The `gpu` service of docker-compose.yml names the one for CUDA.
ARG RUNTIME=onnxruntime~=1.32.0
RUN python3 -m venv /opt/modelkiln
ENV PATH=/opt/modelkiln/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /source
# The dependencies come first, so that a change to the code does not install them again.
COPY pyproject.toml constraints.txt ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
        | sed "s/^onnxruntime.*/${RUNTIME}/" > requirements.txt \
    && pip install --constraint constraints.txt --requirement requirements.txt
COPY . .
RUN pip install --no-deps .

FROM ${BASE}
# LightGBM's wheel leaves OpenMP to the system.
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --no-create-home modelkiln && install --directory --mode 700 --owner modelkiln /data
COPY --from=build /opt/modelkiln /opt/modelkiln
ENV PATH=/opt/modelkiln/bin:$PATH MODELKILN_HOST=0.0.0.0 MODELKILN_PORT=8000 MODELKILN_DATA_DIR=/data
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s CMD ["python", "-c", \
    "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', os.environ['MODELKILN_PORT']); c.request('GET', '/health/ready'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["modelkiln"]
CMD ["serve"]
