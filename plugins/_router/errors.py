"""The answers by which the gateway refuses a request."""

from __future__ import annotations

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    500: "server_error",
    502: "server_error",
    503: "unavailable_error",
}


class RefusalError(Exception):
    """Its message never holds a client's text."""

    def __init__(self, status: int, message: str, retry_after: int = 0, code: str = "", kind: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after
        self.code = code
        self.kind = kind or _TYPES.get(status, "invalid_request_error")

    def document(self) -> dict[str, object]:
        """In OpenAI's shape, with llama-server's types."""
        return {"error": {"message": str(self), "type": self.kind, "param": None, "code": self.code or self.status}}


def wrong_key() -> RefusalError:
    return RefusalError(401, "Invalid API Key")


def no_server() -> RefusalError:
    return RefusalError(503, "No node that serves this model is healthy.", retry_after=10)


def server_failed() -> RefusalError:
    return RefusalError(502, "The node failed while it answered. Try again.")
