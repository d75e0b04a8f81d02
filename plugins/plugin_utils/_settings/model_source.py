"""Turns llama_model and llama_mmproj, as people paste them, into a Source."""

from __future__ import annotations

import posixpath
import re
from urllib.parse import SplitResult, parse_qs, quote, unquote, urlsplit

from ...module_utils._base.errors import FleetError
from ...module_utils._base.urls import is_http_url, redact
from ...module_utils._contracts.model import (
    DEFAULT_REVISION,
    HubSource,
    PathSource,
    Projector,
    Source,
    UrlSource,
    is_path,
)
from ...module_utils._gguf.names import first_part, is_gguf, stem_of, whole_of, without_quant

MAX_LENGTH = 8192

_PADDING = " \t\r\n\u00a0\u200b\"'`\u2018\u2019\u201c\u201d"
_HUB_HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co", "www.hf.co")
_HOST = re.compile(r"(([\w-]+\.)+[A-Za-z]{2,}|[0-9]+(\.[0-9]+){3}|localhost|\[[0-9a-fA-F:]+\])(:[0-9]+)?|[\w-]+:[0-9]+")
_REGISTRIES = ("ollama.com", "registry.ollama.ai", "docker.io", "ghcr.io", "quay.io", "nvcr.io")
_SPELLINGS = "Write owner/repo:QUANT, owner/repo/file.gguf, an http(s) URL, or a path that starts with /, ~/ or ./."
_REVISION = r"refs/(?:pr|convert|heads|tags)/[^/:]+|[^/:]+"
_HUB_NAME = re.compile(
    rf"(?P<repo>\w[\w.-]*/\w[\w.-]*)"
    rf"(?:@(?P<at>{_REVISION})|/(?:blob|resolve|tree|raw)/(?P<view>{_REVISION}))?"
    r"(?:/(?P<file>[^:]*))?"
    r"(?:\s*:\s*(?P<tag>[\w.+-]*))?",
    re.ASCII,
)


class _MisspeltError(Exception):
    """Completes a sentence that starts with the name of the setting."""


def parse_model(text: str, endpoint: str) -> Source:
    return _parse_setting("llama_model", text, endpoint)


def parse_mmproj(text: str, model: Source, endpoint: str) -> Projector:
    text = text.strip(_PADDING)
    if text.lower() in ("", "auto", "true", "yes", "on"):
        return "auto"
    if text.lower() in ("none", "false", "no", "off"):
        return None
    if _is_file(text) and re.fullmatch(r"[^/\\:\x00-\x1f\ud800-\udfff]{1,255}", text):
        return _beside(model, text)
    return _parse_setting("llama_mmproj", text, endpoint)


def parse_side_file(flag: str, text: str, endpoint: str) -> Source:
    """As a model, except that a file's name with at most one folder before it can only be a relative path."""
    text = text.strip(_PADDING)
    is_file = re.fullmatch(r"(?![~$])([^/:@]+/)?[^/:@]+\.(gguf|jinja2?|j2|gbnf|json|txt)|[^/:@]+", text, re.IGNORECASE)
    return _parse_setting(f"{flag} in llama_args", f"./{text}" if is_file else text, endpoint)


def default_alias(source: Source) -> str:
    """A name for clients that stays the same when the quant changes."""
    if source["kind"] == "hub":
        file = source["file"] or ""
        names = [file if is_gguf(file) else "", source["repo"]]
    else:
        path = unquote(urlsplit(source["url"]).path) if source["kind"] == "url" else source["path"]
        names = [path, posixpath.dirname(path)]
    return next((alias for alias in map(_alias, names) if alias not in ("", "model", "ggml-model")), "model")


def _alias(path: str) -> str:
    name = re.sub(r"[-_.]gguf(?![a-z0-9])", "", without_quant(stem_of(path)).lower())
    return re.sub(r"[^\w.+-]+", "-", name).strip("-_.")


def _is_file(name: str) -> bool:
    """A GGUF, or a piece of one, which the look-up then explains."""
    return is_gguf(name) or (".gguf" in name.lower() and whole_of(name) is not None)


def _beside(model: Source, name: str) -> Source:
    if model["kind"] == "path":
        return _path(posixpath.join(posixpath.dirname(model["path"]), name))
    if model["kind"] == "url":
        link = urlsplit(model["url"])
        return _url(link._replace(path=posixpath.join(posixpath.dirname(link.path), quote(name))))
    # The bare name: resolving looks for it in every folder of the repository.
    return {"kind": "hub", "repo": model["repo"], "revision": model["revision"], "file": name, "quant": None}


def _parse_setting(setting: str, text: str, endpoint: str) -> Source:
    try:
        return _parse(text.strip(_PADDING), endpoint)
    except _MisspeltError as error:
        raise FleetError(f"{setting} {error}") from None


def _parse(text: str, endpoint: str) -> Source:
    if not text:
        raise _MisspeltError(f"is empty. {_SPELLINGS}")
    if len(text) > MAX_LENGTH or re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", text):
        raise _MisspeltError(f"must be one line of at most {MAX_LENGTH} characters. {_SPELLINGS}")
    text = re.sub(r"^\$(HOME|\{HOME\})/", "~/", text)
    if is_path(text) or re.match(r"~[\w.-]*/.", text):
        return _path(text)
    if local := re.fullmatch(r"file:(?://(?:localhost)?)?(/(?!/).*)", text, re.IGNORECASE):
        return _path(unquote(local[1]))
    if text.lower().startswith("hf://"):
        return _hub(re.sub(r"^models/(?=[^/]+/[^/])", "", text[len("hf://") :]))
    if text.partition("/")[0].lower() in _HUB_HOSTS:
        return _link(f"https://{text}", endpoint)
    if "://" in text:
        return _link(text, endpoint)
    if is_http_url(endpoint) and text.lower().startswith(f"{_address(endpoint)}/"):
        return _link(f"{urlsplit(endpoint).scheme}://{text}", endpoint)
    _refuse_mirror(text)
    is_bare_file = _is_file(text) if "/" not in text else is_gguf(text) and text.count("/") == 1
    if text.startswith(("~", ".", "$")) or (is_bare_file and ":" not in text):
        raise _MisspeltError(
            f"is a relative path{_shown(text)}. Write the absolute path on the node, such as "
            "/home/nvidia/models/model.gguf, or ./model.gguf for a file beside the inventory, "
            "or owner/repo/file.gguf for a file on the Hub."
        )
    return _hub(text)


def _link(text: str, endpoint: str) -> Source:
    if not is_http_url(text):
        raise _MisspeltError(
            f"is not a URL that can be fetched. {_SPELLINGS} In a password, write / as %2F, # as %23 and ? as %3F."
        )
    link = urlsplit(text)
    if link.hostname in _HUB_HOSTS:
        if not link.path.startswith(("/datasets/", "/spaces/", "/buckets/")):
            return _hub(f"{link.path[1:]}?{link.query}")
        return _url(link._replace(path=link.path.replace("/blob/", "/resolve/", 1)))
    if is_http_url(endpoint) and _address(text).startswith(f"{_address(endpoint)}/"):
        name = link.path[len(urlsplit(endpoint).path.rstrip("/")) :].strip("/")
        match = _HUB_NAME.fullmatch(name)
        # A mirror's server may hold plain files as well.
        if match and (match["view"] or match["tag"] or not (match["file"] or _is_file(name))):
            return _hub(f"{name}?{link.query}")
    page = _HUB_NAME.fullmatch(link.path.strip("/"))
    if page and not link.query and not page["file"] and _is_plainly_a_repository(page):
        raise _on_a_mirror(f"{link.scheme}://{link.netloc.rpartition('@')[2]}", page[0])
    return _url(link)


def _is_plainly_a_repository(name: re.Match[str]) -> bool:
    return not _is_file(name["repo"]) and bool(name["tag"] or name["view"] or name["repo"].upper().endswith("-GGUF"))


def _refuse_mirror(text: str) -> None:
    """Ollama takes HOST/owner/repo:QUANT. That host is not simply used, as it would be sent the Hub's token."""
    host, _slash, rest = text.partition("?")[0].partition("/")
    name = _HUB_NAME.fullmatch(re.sub(r"^models/(?=[^/]+/[^/])", "", rest).rstrip("/"))
    if not _HOST.fullmatch(host) or not name:
        return
    # An owner's name may have a dot too. If a folder of its repository may follow, the look-up decides.
    if ":" not in host and not _is_plainly_a_repository(name):
        return
    if host.lower() in _REGISTRIES:
        raise _MisspeltError(f"names a model in the registry {host}, which cannot be read. {_SPELLINGS}")
    raise _on_a_mirror(f"https://{host}", name[0], f" If {host} is the owner, write hf.co/ before it.")


def _on_a_mirror(endpoint: str, name: str, otherwise: str = "") -> _MisspeltError:
    return _MisspeltError(
        f"names a repository on another host than the Hub. If that is a mirror, set llama_hf_endpoint={endpoint}, "
        f"and write {name}. For a plain file, write its whole URL.{otherwise}"
    )


def _address(url: str) -> str:
    return redact(url).partition("://")[2].rstrip("/").lower()


def _hub(text: str) -> HubSource:
    name, _mark, query = text.partition("#")[0].partition("?")
    match = _HUB_NAME.fullmatch(re.sub("%3A", ":", name, flags=re.IGNORECASE).rstrip("/"))
    if not match:
        raise _MisspeltError(f"does not name a model{_shown(name)}. {_SPELLINGS}")
    # The Hub's file viewer puts the file that it shows in the query.
    file = unquote(match["file"] or "") or parse_qs(query).get("show_file_info", [""])[0]
    tag = match["tag"] or ""
    if _is_file(tag):
        file, tag = posixpath.join(file, tag), ""
    if _is_file(file) and tag:
        raise _MisspeltError(f"names both a file and a quant{_shown(name)}. Keep one of them.")
    return {
        "kind": "hub",
        "repo": re.sub(r"\.git$", "", match["repo"]),
        "revision": unquote(match["at"] or match["view"] or DEFAULT_REVISION),
        "file": first_part(file) or None,
        "quant": None if tag.lower() in ("", "latest") else tag.upper(),
    }


def _url(link: SplitResult) -> UrlSource:
    user, at, host = link.netloc.rpartition("@")
    path = quote(first_part(link.path), safe="/%:@!$&'()*+,;=")
    return {"kind": "url", "url": link._replace(netloc=user + at + host.lower(), path=path, fragment="").geturl()}


def _path(text: str) -> PathSource:
    if "\x00" in text:
        raise _MisspeltError(f"is not a valid path. {_SPELLINGS}")
    # `..` stays: after a symbolic link it does not lead where it seems to.
    parts = [part for part in text.split("/") if part not in ("", ".")]
    start = [] if text.startswith("~") else [""] if text.startswith("/") else ["."]
    return {"kind": "path", "path": first_part("/".join([*start, *parts]))}


def _shown(text: str) -> str:
    """The value for a message, unless it may be a token or a URL with secrets that lacks its scheme."""
    return "" if re.search(r"[@?]|^hf_", text) or len(text) > 200 else f" ({text})"
