# Kernels are compiled for every node of the architecture, and not for the one that builds.
FROM python:3.11-slim AS amd64
# AVX2 and FMA, which polars needs too.
ENV NUMBA_CPU_NAME=x86-64-v3 NUMBA_CPU_FEATURES=""

FROM python:3.11-slim AS arm64
ENV NUMBA_CPU_NAME=generic NUMBA_CPU_FEATURES=""

FROM $TARGETARCH AS build
COPY pyproject.toml README.md /source/
COPY streamreg /source/streamreg
RUN python -m venv /opt/streamreg && /opt/streamreg/bin/pip install --no-cache-dir "/source[fast,schemas]"
RUN /opt/streamreg/bin/streamreg compile

FROM $TARGETARCH
RUN useradd --create-home --uid 10001 streamreg
COPY --from=build /opt/streamreg /opt/streamreg
COPY producers /app/producers
ENV PATH=/opt/streamreg/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
WORKDIR /app
CMD ["streamreg", "--help"]
