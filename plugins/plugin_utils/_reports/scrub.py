"""Takes out of a text what is known to be private, and whatever has the shape of something private."""

from __future__ import annotations

import ipaddress
import posixpath
import re
import textwrap
from collections.abc import Mapping
from urllib.parse import urlsplit

from ...module_utils._base.public_log import LEFT_OUT, public_lines
from ...module_utils._base.urls import is_http_url, redact

SECRET, LOOPBACK, ANY_ADDRESS = "<secret>", "<loopback>", "<any address>"
PUBLIC_HOSTS = ("huggingface.co", "hf.co", "github.com", "ghcr.io", "nvcr.io", "docker.io")
_INSIDE_WORDS = 8  # a secret of this length is taken out even from the middle of a word

_URL = re.compile(r"\b[a-zA-Z][a-zA-Z0-9+]{1,15}://[^\s'\"<>`]*[^\s'\"<>`.,:;)]")
_PATH = re.compile(
    r"(?:(?<![\w.>@/\])-])|(?<=-[IL]))(?!(?<=:)//)(?:~[\w.-]*|\.{1,2})?/[^\s'\"`,:;()\[\]]*[^\s'\"`,:;.()\[\]]"
)
_OF_THE_SYSTEM = re.compile(
    r"/(?:usr|lib|lib64|bin|sbin|dev|proc|sys|v1|etc/systemd|opt/(?:rocm|intel|nvidia)|(?:var/\w+|run)/llamafleet)\b"
    r"|/(?:health|completion|props|metrics|tokenize|models|home|root|tmp|srv|opt|etc|var|run)$"
)
_FILE_SUFFIXES = (
    "bias|bin|c|cc|cfg|cmake|conf|cpp|cu|cuh|gbnf|gguf|gz|h|hpp|html|ini|jinja|json|lock|log|md|o|partial|pem|py"
    "|safetensors|scope|service|sh|slice|so|socket|tar|target|timer|txt|weight|yaml|yml|zip"
)
_FILE = re.compile(rf".+\.(?:{_FILE_SUFFIXES})(?:\.\d+)*")
_DOTTED_NAME = re.compile(r"(?<![\w.-])(?:[\w-]+\.)+[A-Za-z]{2,}(?![\w@-]|\.\w)")
_IPV4 = re.compile(r"(?<![\d.])(?:\d{1,3}\.){3}\d{1,3}(?!\.?\d)")
_IPV6 = re.compile(r"(?<!\w)(?:[0-9a-fA-F]{0,4}:){2,8}(?:(?:\d{1,3}\.){3}\d{1,3}|[0-9a-fA-F]{0,4})(?:%\w+)?(?!\w)")
_TOKENS = re.compile(
    r"-----BEGIN[\s\S]*?(?:-----END[A-Z ]*-----|\Z)|\b(?:hf_|sk-|ghp_|glpat-)[\w-]{12,}|(?<=Bearer )\S+|SHA256:\S+"
    r"|\b(?![0-9a-f]{40}\b)[A-Za-z0-9]{32,}\b"  # a commit has 40
)
_SERIAL_NUMBERS = re.compile(
    r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|(?<![\w:])[0-9a-f]{2}(?::[0-9a-f]{2}){5}(?![\w:])"
    r"|(?P<label>\bserial[ _-]?(?:number|no\.?)?\s*[:=]\s*)\S+",
    re.IGNORECASE,
)
_LOGIN = re.compile(r"(?<![\w.+>-])(?!llamafleet[\w-]*@)[\w.+-]+@(?=\[?<|host-\d)")
_QUOTED_LOG = re.compile(r"^(?:  .*\n?)+", re.MULTILINE)
_WRONG_VALUE = re.compile(r"(\bllama_\w+ (?:[a-z]+ ){1,6})['\"\[{(].*?['\"\]})](?=\. [A-Z])")


class Scrubber:
    def __init__(self, stand_ins: Mapping[str, str]) -> None:
        """`stand_ins` has each private word, and what is to take its place."""
        words = sorted(stand_ins, key=len, reverse=True)
        self._stand_ins = [stand_ins[word] for word in words]
        patterns = [f"({_pattern_of(word, stand_ins[word])})" for word in words]
        self._words = re.compile("|".join(patterns) or "(?!)", re.IGNORECASE)
        secrets = [re.escape(word) for word in words if stand_ins[word] == SECRET and len(word) >= _INSIDE_WORDS]
        self._secrets = re.compile("|".join(secrets) or "(?!)")

    def text(self, text: str) -> str:
        text = self._secrets.sub(SECRET, text)  # first, as another rule might take only a part of one
        text = _TOKENS.sub(SECRET, text)
        text = _URL.sub(_url, text)
        text = _PATH.sub(_path, text)
        text = _SERIAL_NUMBERS.sub(lambda found: f"{found['label'] or ''}<serial number>", text)
        text = _IPV6.sub(_ipv6, text)
        text = _IPV4.sub(lambda found: public_address(found[0]), text)
        text = _DOTTED_NAME.sub(self._dotted_name, text)
        return _LOGIN.sub("<user>@", self._without_words(text))

    def message(self, text: str) -> str:
        """One of the collection's own. They indent the lines that they quote from a log, and quote a wrong value."""
        text = _QUOTED_LOG.sub(_quoted_log, text)
        return self.text(_WRONG_VALUE.sub(rf"\1{LEFT_OUT}", text)).rstrip()

    def name(self, name: str) -> str:
        """Of an instance, a model or a file. It remains a name that the settings accept."""
        name = _IPV4.sub("address", _TOKENS.sub(SECRET, name))
        return re.sub(r"<([^<>]*)>", lambda found: found[1].replace(" ", "-"), self._without_words(name))

    def _without_words(self, text: str) -> str:
        return self._words.sub(lambda found: self._stand_ins[(found.lastindex or 1) - 1], text)

    def _dotted_name(self, found: re.Match[str]) -> str:
        name = found[0]
        is_known = self._words.fullmatch(name)  # it gets its own stand-in
        return name if is_known or name in PUBLIC_HOSTS or _FILE.fullmatch(name) else "<host>"


def _pattern_of(word: str, stand_in: str) -> str:
    if stand_in == SECRET and len(word) >= _INSIDE_WORDS:
        return re.escape(word)
    return rf"(?<![^\W_])(?<!<){re.escape(word)}(?![^\W_])"


def public_address(text: str) -> str:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return "<address>"
    return LOOPBACK if address.is_loopback else ANY_ADDRESS if address.is_unspecified else "<address>"


def _ipv6(found: re.Match[str]) -> str:
    """A time of day has colons too. A port may follow an address that has no brackets."""
    text = found[0]
    if "::" not in text and text.count(":") < 6:
        return text
    return public_address(text.partition("%")[0])


def _url(found: re.Match[str]) -> str:
    url = found[0]
    if is_http_url(url) and urlsplit(url).hostname in PUBLIC_HOSTS:
        return redact(url)
    return "<url>"


def _path(found: re.Match[str]) -> str:
    """Folders are named after people, firms and projects."""
    path = found[0]
    if _OF_THE_SYSTEM.match(posixpath.normpath(path)):
        return path
    name = posixpath.basename(path)
    is_a_home = re.fullmatch(r"/(?:home|Users)/[^/]+", path)
    return f"<folder>/{name}" if _FILE.fullmatch(name) and not is_a_home else "<path>"


def _quoted_log(found: re.Match[str]) -> str:
    log = re.sub(r"(?m)^  ", "", found[0])
    return textwrap.indent("\n".join(public_lines(log)), "  ") + "\n"
