"""http://... and https://...: each batch is posted as a JSON array, again and again until the answer is 2xx."""

import logging
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus

import httpx

from tailrace.connectors.interface import PATIENCE, Batch, ConnectorError, RefusedRowsError, Write
from tailrace.connectors.payloads import as_lines
from tailrace.model.connectors import Job

# It would log each URL, which may hold a secret.
logging.getLogger("httpx").setLevel(logging.WARNING)
_ABOUT_THE_ROWS = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY)


@asynccontextmanager
async def open_sink(job: Job) -> AsyncIterator[Write]:
    headers = {"Content-Type": "application/json"}
    if authorization := job.secret_option("authorization"):
        headers["Authorization"] = authorization.reveal().strip()
    url = httpx.URL(f"{job.url.scheme}://{job.url.address}{job.url.target.reveal()}")
    login = job.url.login and (job.url.login[0], job.url.login[1].reveal())
    tls = ssl.create_default_context()
    async with httpx.AsyncClient(headers=headers, auth=login, timeout=PATIENCE, verify=tls, trust_env=False) as client:

        async def write(batch: Batch) -> None:
            body = b"[" + as_lines(job, batch.rows)[:-1].replace(b"\n", b",") + b"]"
            place = {"Tailrace-Run": batch.run, "Tailrace-First-Cqseq": str(batch.numbers[0])}
            # The answer's body is not read, since it could be of any size.
            async with client.stream("POST", url, content=body, headers=place) as answer:
                if not answer.is_success:
                    kind = RefusedRowsError if answer.status_code in _ABOUT_THE_ROWS else ConnectorError
                    raise kind(f"the answer was {answer.status_code} {answer.reason_phrase}")

        yield write
