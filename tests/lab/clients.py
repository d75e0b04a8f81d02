"""Clients of the gateway: the real openai package, with no retries."""

import contextlib
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import openai

from lab import hosts
from lab.common import wait_until
from lab.fleet import KEY

MAX_SECONDS, MAX_REQUESTS = 600, 20000


def client_of(host, port=8000, key=KEY):
    return client_at(f"{hosts.address(host)}:{port}", key)


def client_at(address, key=KEY):
    direct, url = openai.DefaultHttpxClient(trust_env=False), f"http://{address}/v1"
    return openai.OpenAI(base_url=url, api_key=key, max_retries=0, timeout=60, http_client=direct)


def chat(client, text="hello", model="tiny", tokens=8, **more):
    messages = [{"role": "user", "content": text}] if isinstance(text, str) else text
    return client.chat.completions.create(model=model, messages=messages, max_tokens=tokens, **more)


@dataclass
class Attempt:
    asked: str
    answered_by: str | None = None
    chunks: int = 0
    error: Exception | None = None
    ended: float = 0


@contextlib.contextmanager
def load(client, models=("tiny",), tokens=100, workers=4):
    """Keep requests going, half of them streams, for as long as the block runs. Yields the growing list of them."""
    attempts, numbers, deadline = [], itertools.count(), time.monotonic() + MAX_SECONDS

    def work():
        while time.monotonic() < deadline and (number := next(numbers)) < MAX_REQUESTS:
            attempts.append(_attempt(client, models[number // 2 % len(models)], number, tokens))
            time.sleep(0.1)

    with ThreadPoolExecutor(workers) as pool:
        running = [pool.submit(work) for _ in range(workers)]
        try:
            yield attempts
        finally:
            deadline = 0
    for worker in running:
        worker.result()


@contextlib.contextmanager
def loses_no_request(client, model, workers=2, tokens=20, named=True):
    """Require that this model answers every request, from before the block until after it."""
    with load(client, (model if named else openai.omit,), tokens, workers) as attempts:
        wait_until(lambda: attempts, "a request before the change")
        yield
        count = len(attempts) + workers
        wait_until(lambda: len(attempts) >= count, "requests after the change")
    lost = [attempt for attempt in attempts if attempt.error or attempt.answered_by != model]
    assert not lost, f"{len(lost)} of {len(attempts)} requests were lost: {lost[:5]}"


def _attempt(client, model, number, tokens):
    attempt = Attempt(model)
    try:
        if number % 2:
            for chunk in chat(client, f"request {number}", model, tokens, stream=True):
                attempt.chunks += 1
                attempt.answered_by, finish = chunk.model, chunk.choices[0].finish_reason
        else:
            reply = chat(client, f"request {number}", model, tokens)
            attempt.answered_by, finish = reply.model, reply.choices[0].finish_reason
        assert finish == "length", "the answer was cut short"
    except Exception as error:
        attempt.error = error
    attempt.ended = time.monotonic()
    return attempt
