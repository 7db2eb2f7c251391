# Build from the repository's root: docker build -f docker/Dockerfile -t tailrace .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml hatch_build.py README.md LICENSE ./
COPY tailrace tailrace
RUN python -m venv /opt/tailrace && /opt/tailrace/bin/pip install --no-cache-dir '.[all]'

FROM python:3.11-slim
RUN useradd --uid 10001 --no-create-home tailrace && install -d -o tailrace -g tailrace -m 700 /data
COPY --from=build /opt/tailrace /opt/tailrace
COPY docker/entrypoint.sh /opt/tailrace/bin/entrypoint.sh
ENV PATH=/opt/tailrace/bin:$PATH
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 5433 5533 5534 5580
# The HTTP port opens only when recovery is done.
HEALTHCHECK --interval=10s --timeout=5s --start-period=2m CMD ["entrypoint.sh", "health"]
ENTRYPOINT ["entrypoint.sh"]
CMD ["serve"]
