# To detect and segment:  docker build -t sar-edges .
# To train as well:       docker build -t sar-edges:train --build-arg INSTALL=train .
# Both, on a GPU:         docker build -t sar-edges:cuda --build-arg DEVICE=cuda .
ARG INSTALL=plain
ARG DEVICE=cpu

FROM python:3.11-slim-bookworm AS base
ENV PATH=/opt/venv/bin:$PATH

FROM base AS plain-cpu
ENV EXTRAS=cluster
WORKDIR /source
COPY constraints.txt ./
RUN python -m venv /opt/venv

FROM plain-cpu AS train-cpu
ENV EXTRAS=cluster,train
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --no-deps -c constraints.txt \
    --index-url https://download.pytorch.org/whl/cpu torch

# A GPU needs torch. PyPI's build brings the CUDA libraries; the host supplies only the driver.
FROM plain-cpu AS plain-cuda
ENV EXTRAS=cluster,train
FROM plain-cuda AS train-cuda

# hadolint ignore=DL3006
FROM ${INSTALL}-${DEVICE} AS build
COPY pyproject.toml README.md LICENSE ./
COPY sar_edges sar_edges
RUN pip install --no-cache-dir -c constraints.txt ".[$EXTRAS]"

FROM base
# rasterio's wheel needs expat. Debian drops old versions, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends libexpat1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --no-create-home --home-dir /cache sar \
    && install -d -m 1777 /cache /data
COPY --from=build /opt/venv /opt/venv
# Any --user can write its compiled kernels here; torch looks for a name in USER.
ENV HOME=/cache NUMBA_CACHE_DIR=/cache/numba USER=sar
USER 1000
WORKDIR /data
ENTRYPOINT ["sar-edges"]
CMD ["--help"]
