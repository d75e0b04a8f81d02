"""Make a llama-server compute what it is there for: ranks, embeddings or text."""

from __future__ import annotations

import base64
import contextlib
import math
from typing import Any, Mapping, NamedTuple

from .client import Call, Deadline, ProbeError, Reply, Server, dig, dig_list

PATIENCE = 0.5  # seconds between two reads of the counters, while a request waits
NOT_OFFERED = (404, 501)
SENTENCE = "Paris is in France."  # short, as an embedding's whole input must fit in one batch
OTHER_SENTENCE = "Two and two make four."
# Any sound language model continues a repeated list, whatever it knows and whichever language it prefers.
PATTERNS = (("apple", "river", "stone", "cloud"), ("north", "green", "seven", "table"))
# The server's own sampling flags may punish repetition.
GREEDY = {"temperature": 0, "repeat_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0, "dry_multiplier": 0}


class Inference(NamedTuple):
    kind: str = ""
    content: str = ""
    chat_content: str = ""
    tokens: int = 0
    tokens_per_second: float = 0.0
    drafted: bool = False
    sensible: bool | None = None
    sense_answer: str = ""


class Busy(Exception):
    """The server is busy with other clients, and the caller accepts that as healthy."""


class Examiner:
    def __init__(self, server: Server, deadline: Deadline, busy_ok: bool, pooling: bool) -> None:
        self._server = server
        self._deadline = deadline
        self._busy_ok = busy_ok
        self._pooling = pooling

    def infer(self, prompt: str, tokens: int, *, chat: bool) -> Inference:
        # No status route tells what a server is for, but it rejects the other kinds at once.
        return self._rerank() or self._embed() or self._generate(prompt, tokens, chat)

    def look_at_a_picture(self) -> None:
        """A projector can load, and abort on its first picture."""
        picture = {"type": "image_url", "image_url": {"url": _grey_picture()}}
        if self._chat([picture, {"type": "text", "text": "Describe it."}], {"max_tokens": 2}) is None:
            raise ProbeError("no_room", f"At {self._server.url}, a picture exceeds the context. Raise llama_ctx_size.")

    def _rerank(self) -> Inference | None:
        reply = self._post("/v1/rerank", {"query": "Paris", "documents": [SENTENCE]})
        if reply.status in NOT_OFFERED:
            return None
        score = dig(self._server.accept(reply, "/v1/rerank"), "results", 0, "relevance_score", default=math.nan)
        self._require(math.isfinite(score), "score")
        return Inference("rerank")

    def _embed(self, path: str = "/v1/embeddings") -> Inference | None:
        vectors = []
        for sentence in (SENTENCE, OTHER_SENTENCE):
            reply = self._post(path, {"input": sentence})
            if reply.status in NOT_OFFERED:
                return None
            if reply.status == 400 and "pooling" in reply.text.lower():
                if not self._pooling and path != "/embeddings":
                    return self._embed("/embeddings")  # the only route for a model that does no pooling
                raise ProbeError(
                    "no_pooling",
                    f"{self._server.url} refuses /v1/embeddings, as its model does no pooling. "
                    "Add --pooling mean to llama_args, or --pooling none if clients use only /embeddings.",
                )
            answer = self._server.accept(reply, path)
            vector = (
                dig_list(answer, "data", 0, "embedding")
                or dig_list(answer, 0, "embedding", -1)
                or dig_list(answer, "embedding")
            )
            self._require(any(vector) and None not in vector, "embedding")  # NaN arrives as null
            vectors.append(vector)
        differ = vectors[0] != vectors[1]
        return Inference("embedding", sensible=differ, sense_answer="" if differ else "the same vector for two texts")

    def _generate(self, prompt: str, tokens: int, chat: bool) -> Inference:
        options = {"temperature": 0, "cache_prompt": False}
        while True:
            reply = self._write("/completion", {"prompt": prompt, "n_predict": tokens, "ignore_eos": True, **options})
            if not _exceeds_context(reply) or len(prompt) == 1:
                break
            prompt = prompt[len(prompt) // 2 :]
        completion = self._server.accept(reply, "/completion")
        generated = dig(completion, "tokens_predicted", default=0)
        self._require(generated > 0, "tokens on /completion")
        answer = self._chat(prompt, {"max_tokens": tokens, **options}) if chat else None
        # One token has no speed: builds report 0 or a million.
        speed = dig(completion, "timings", "predicted_per_second", default=0.0) if generated > 1 else 0.0
        message = dig(answer, "choices", 0, "message", default={"content": ""})
        sensible, sense_answer = self._continue_patterns()
        return Inference(
            kind="completion",
            sensible=sensible,
            sense_answer=sense_answer,
            content=dig(completion, "content", default=""),
            chat_content=dig(message, "content", default="") or dig(message, "reasoning_content", default=""),
            tokens=generated,
            tokens_per_second=round(speed, 1),
            drafted=any(dig(each, "timings", "draft_n", default=0) for each in (completion, answer)),
        )

    def _continue_patterns(self) -> tuple[bool | None, str]:
        """Whether it continues one of them, and its last answer. A request that it turns away proves nothing."""
        for words in PATTERNS:
            prompt = " ".join([*words * 4, *words[:2]])
            body = {"prompt": prompt, "n_predict": 6, "cache_prompt": False, **GREEDY}
            try:
                reply = self._write("/completion", body)
            except Busy:
                return None, ""
            if reply.status != 200:
                return None, ""
            answer = dig(reply.json, "content", default="")
            if answer.split()[:1] == [words[2]]:
                return True, answer
        return False, answer

    def _chat(self, content: object, options: Mapping[str, object]) -> Any:
        messages = [{"role": "user", "content": content}]
        reply = self._write(
            "/v1/chat/completions",
            {"messages": messages, "chat_template_kwargs": {"enable_thinking": False}, **options},
        )
        if _exceeds_context(reply):  # a template can fill a tiny context, and /completion has proved the model
            return None
        answer = self._server.accept(reply, "/v1/chat/completions")
        self._require(dig(answer, "usage", "completion_tokens", default=0) > 0, "tokens in a chat")
        return answer

    def _require(self, produced: bool, what: str) -> None:
        if not produced:
            raise ProbeError(
                "no_tokens",
                f"{self._server.url} accepted the request but produced no {what}. "
                "Read its log, and try another llama_version or llama_model.",
            )

    def _write(self, path: str, body: Mapping[str, object]) -> Reply:
        reply = self._post(path, body)
        if reply.status == 400 and "when a grammar is set" in reply.text:  # the server's own
            return self._post(path, {**body, "ignore_eos": False})
        # Older builds fail a request whose tokens are not UTF-8, as those of random weights seldom are.
        if reply.status == 500 and "Failed to parse input" in reply.text:
            return self._post(path, {**body, "grammar": "root ::= [ -~]+", "ignore_eos": False})  # v1.1.0 refuses both
        return reply

    def _post(self, path: str, body: Mapping[str, object]) -> Reply:
        with contextlib.closing(self._server.send(path, self._deadline, body)) as call:
            self._wait_for(call)
            return call.reply()

    def _wait_for(self, call: Call) -> None:
        """Tell a slow answer from none by the decode counter.

        The counter moves once a batch, a batch can take minutes on a small board, and older builds do not answer
        /metrics meanwhile. So progress counts at once, but silence only when the whole timeout has passed.
        """
        deadline, previous, working = self._deadline, None, False
        while not deadline.at_most(PATIENCE).wait(call.done):
            if not deadline.left:
                raise self._timed_out(working)
            now = self._server.activity(deadline)
            if now and previous and now["decoded"] != previous["decoded"] and not call.done.is_set():
                if self._busy_ok and now["requests"] > 1:  # one of them is ours
                    raise Busy
                working = deadline.left < deadline.seconds / 2  # a stall counts even after early progress
            previous = now or previous

    def _timed_out(self, working: bool) -> ProbeError:
        waited = f"{self._server.url} did not finish a short request within {self._deadline.seconds:.0f} s"
        if working:
            return ProbeError("busy", f"{waited}, but it is computing. Set a longer timeout, or set busy_ok.")
        return ProbeError(
            "hung",
            f"{waited}, and shows no progress. Restart it. If it may just be slow, set a longer timeout, "
            "and run it with --metrics to show progress.",
        )


def _grey_picture() -> str:
    """As a data URL, in the simplest format that the server reads."""
    portable_pixmap = b"P6 224 224 255\n" + b"\x80" * (224 * 224 * 3)
    return f"data:image/x-portable-pixmap;base64,{base64.b64encode(portable_pixmap).decode()}"


def _exceeds_context(reply: Reply) -> bool:
    return dig(reply.json, "error", "type", default="") == "exceed_context_size_error"
