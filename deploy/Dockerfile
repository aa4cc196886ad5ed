# From the project's root: docker build -f deploy/Dockerfile -t earwitness .
FROM python:3.11-slim-bookworm AS build
COPY . /source
RUN python -m venv /opt/earwitness \
    && /opt/earwitness/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source

FROM python:3.11-slim-bookworm
# ffmpeg reads SRT, and nats-server lets `serve` run in one container.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ffmpeg nats-server \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/earwitness earwitness
COPY --from=build /opt/earwitness /opt/earwitness
ENV PATH=/opt/earwitness/bin:$PATH XDG_STATE_HOME=/var/lib HF_HOME=/var/lib/earwitness/models
USER 10001:10001
WORKDIR /var/lib/earwitness
EXPOSE 8080
ENTRYPOINT ["earwitness"]
CMD ["serve", "--http", "0.0.0.0:8080"]
