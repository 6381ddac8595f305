"""The web server. Requests are JSON, and nothing else that a client sends is ever parsed."""

from __future__ import annotations

import asyncio
import hmac
import json
import logging
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from ...common.errors import InputError
from ...coordinator.tables.served import FollowedRun
from ..text import size
from .metrics import ServerMetrics

MOST_BODY_BYTES = 4_000_000
#: A larger request is answered on a thread, so that small ones needn't wait for it. For those,
#: changing threads would take as long as the answer.
_INLINE_BYTES = 16_000
#: How often the directory is looked at, and how long a client may take over its request's body.
_LOOK_SECONDS, _BODY_SECONDS = 0.25, 30.0
_FREE_TURNS = 2


class _Refusal(Exception):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class _RequestQueue:
    """Answers together the requests that came while the last were being answered. None waits."""

    def __init__(self, run: FollowedRun) -> None:
        self._run = run
        self._waiting: list[tuple[list[Any], asyncio.Future[dict[str, Any]]]] = []

    def answer(self, records: list[Any]) -> asyncio.Future[dict[str, Any]]:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            self._task = loop.create_task(self._answer_all())
        self._waiting.append((records, future := loop.create_future()))
        return future

    async def _answer_all(self) -> None:
        # A request takes a few turns of the loop to get here, and an answer to get out. Were each
        # turn to ask the model, every request would wait for it that many times.
        for _ in range(_FREE_TURNS):
            await asyncio.sleep(0)
        (requests, futures), self._waiting = zip(*self._waiting, strict=True), []
        assert self._run.model is not None
        try:
            answers: list[Any] = self._run.model.answer_each(requests)
        except Exception as error:  # or they would wait for ever
            answers = [error] * len(futures)
        for future, answer in zip(futures, answers, strict=True):
            if not future.cancelled():
                (future.set_exception if isinstance(answer, Exception) else future.set_result)(
                    answer
                )


class _Routes:
    def __init__(self, run: FollowedRun, token: str | None) -> None:
        self._run, self._metrics, self._queue = run, ServerMetrics(run), _RequestQueue(run)
        self._token = None if token is None else token.encode()

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Check the token, answer every refusal in JSON, and count the requests to predict."""
        began, status = time.perf_counter(), 500
        try:
            try:
                if request.path != "/health":
                    self._check_token(request)
                response = await handler(request)
            except _Refusal as refusal:
                challenge = {"WWW-Authenticate": "Bearer"} if refusal.status == 401 else {}
                response = _error(refusal.status, str(refusal), challenge)
            except web.HTTPClientError as error:
                allowed = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else {}
                cause = "there are POST /predict, GET /health and GET /metrics"
                response = _error(error.status, cause, allowed)
            status = response.status
            return response
        finally:
            if request.path == "/predict":
                self._metrics.count(status, time.perf_counter() - began)

    async def predict(self, request: web.Request) -> web.Response:
        body = await _body_of(request)
        if (model := self._run.model) is None:
            raise _Refusal(503, "the run has no model yet")
        try:
            if len(body) <= _INLINE_BYTES:
                answer = await self._queue.answer(_records_in(body))
            else:
                answer = await asyncio.to_thread(lambda: model.answer(_records_in(body)))
        except InputError as error:
            raise _Refusal(422, str(error)) from None
        self._metrics.rows.inc(len(answer["predictions"]))
        return web.json_response(answer)

    async def health(self, request: web.Request) -> web.Response:
        """It needs no token, so it tells nothing of the data or the files."""
        if (model := self._run.model) is None:
            return web.json_response({"status": "waiting", "round": None}, status=503)
        status = "stale" if self._run.problem else "ok"
        return web.json_response({"status": status, "round": model.report.rounds})

    async def metrics(self, request: web.Request) -> web.Response:
        body, content_type = self._metrics.exposition(request.headers.get("Accept", ""))
        return web.Response(body=body, headers={"Content-Type": content_type})

    async def following(self, app: web.Application) -> AsyncIterator[None]:
        async def follow() -> None:
            while True:
                await asyncio.sleep(_LOOK_SECONDS)
                await asyncio.to_thread(self._run.refresh)

        task = asyncio.create_task(follow())
        yield
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    def _check_token(self, request: web.Request) -> None:
        if self._token is None:
            return
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.encode(errors="replace"), self._token)
        if not (is_right and scheme.lower() == "bearer"):
            raise _Refusal(401, "send the server's token in the header Authorization: Bearer TOKEN")


def _error(status: int, cause: str, headers: dict[str, str]) -> web.Response:
    return web.json_response({"error": cause}, status=status, headers=headers)


async def _body_of(request: web.Request) -> bytes:
    if request.headers.get("Content-Encoding", "identity") != "identity":
        raise _Refusal(415, "the body must be plain JSON, with no Content-Encoding")
    with suppress(web.HTTPRequestEntityTooLarge):
        if (request.content_length or 0) <= MOST_BODY_BYTES:
            try:
                async with asyncio.timeout(_BODY_SECONDS):
                    return await request.read()
            except TimeoutError:
                raise _Refusal(408, f"the body took over {_BODY_SECONDS:g} s to arrive") from None
            except (ConnectionError, web.RequestPayloadError):
                raise _Refusal(400, "the body was cut off") from None
    raise _Refusal(413, f"the body may have {size(MOST_BODY_BYTES)} at most: send fewer records")


def _records_in(body: bytes) -> list[Any]:
    try:
        records: Any = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise _Refusal(400, f"the body isn't JSON: {error}") from None
    if not isinstance(records, list):
        raise _Refusal(400, "the body must be an array of records, even for one: [{...}]")
    return records


def serve_until_interrupted(
    run: FollowedRun, listener: socket.socket, token: str | None, on_ready: Callable[[], None]
) -> None:
    """After Ctrl-C or SIGTERM, the requests that have arrived whole are still answered."""
    routes = _Routes(run, token)
    app = web.Application(middlewares=[routes.guard], client_max_size=MOST_BODY_BYTES + 1)
    app.router.add_post("/predict", routes.predict)
    app.router.add_get("/health", routes.health)
    app.router.add_get("/metrics", routes.metrics)
    app.cleanup_ctx.append(routes.following)
    logging.basicConfig(format="%(asctime)s %(message)s")
    web.run_app(
        app,
        sock=listener,
        access_log=None,
        auto_decompress=False,
        shutdown_timeout=2,
        print=lambda _: on_ready(),
    )
