# CPU:   docker build -t sar-edges .
# CUDA:  docker build -t sar-edges:cuda --build-arg DEVICE=cuda .
ARG DEVICE=cpu

FROM python:3.11-slim-bookworm AS base
ENV PATH=/opt/venv/bin:$PATH

FROM base AS index-cpu
ENV TORCH_INDEX=https://download.pytorch.org/whl/cpu

# PyPI's torch brings the CUDA libraries with it; the host supplies only the driver.
FROM base AS index-cuda
ENV TORCH_INDEX=https://pypi.org/simple

# hadolint ignore=DL3006
FROM index-${DEVICE} AS build
WORKDIR /source
COPY constraints.txt ./
# hadolint ignore=DL3013
RUN python -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --no-deps -c constraints.txt --index-url "$TORCH_INDEX" torch
COPY pyproject.toml README.md LICENSE ./
COPY sar_edges sar_edges
RUN pip install --no-cache-dir -c constraints.txt ".[cluster]"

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
