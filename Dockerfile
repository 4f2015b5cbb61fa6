FROM python:3.11-slim AS build
COPY pyproject.toml README.md /source/
COPY streamreg /source/streamreg
RUN python -m venv /opt/streamreg && /opt/streamreg/bin/pip install --no-cache-dir "/source[schemas]"

FROM python:3.11-slim
RUN useradd --create-home --uid 10001 streamreg
COPY --from=build /opt/streamreg /opt/streamreg
COPY producers /app/producers
ENV PATH=/opt/streamreg/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
WORKDIR /app
CMD ["streamreg", "--help"]
