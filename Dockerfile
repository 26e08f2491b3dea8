# One agent. Its config and workspace live in /agent; see docs/operating.md.
FROM python:3.12-slim

# tini reaps what the model's commands leave behind, and passes SIGTERM on.
RUN apt-get update \
    && apt-get install -y --no-install-recommends git openssh-client tini \
    && rm -rf /var/lib/apt/lists/*

ARG EXTRAS=metrics
COPY pyproject.toml requirements.lock README.md LICENSE roles.json /opt/mailcrew/
COPY workflows /opt/mailcrew/workflows
COPY src /opt/mailcrew/src
RUN pip install --no-cache-dir --constraint /opt/mailcrew/requirements.lock "/opt/mailcrew[${EXTRAS}]"

RUN useradd --create-home --uid 1000 agent && install -d -o agent -g agent /agent
USER agent
WORKDIR /agent
VOLUME /agent

ENTRYPOINT ["tini", "--", "agent"]
CMD ["start"]
