"""Chooses among the files of a Hub repository. A split model goes by the path of its first part."""

from __future__ import annotations

import posixpath
import re
from typing import Iterable, Mapping, Sequence

from .._base.errors import FleetError
from .._contracts.model import Alternative, HubSource, describe
from .._gguf import names
from .hub import HubFile

DEFAULT_QUANTS = ("Q4_K_M", "Q8_0")  # llama.cpp's, which takes the first model if there is neither
PROJECTOR_QUANTS = ("F16", "FP16", "BF16", "Q8_0")  # best first


def choose_model(source: HubSource, files: Mapping[str, HubFile]) -> str:
    if named := _named_file(source, files, "llama_model"):
        return named
    models, cut = _whole_and_cut(_in_folder(source, _models([*files, *_cut(files)])), files)
    quant = source["quant"]
    if not quant and len(models) == 1:
        return models[0]
    quant = quant or _default_quant(models, cut)
    matches = _with_quant(models, quant)
    if len(matches) == 1:
        return matches[0]
    if not matches and (wanted := _with_quant(cut, quant) or ([] if models else cut)):
        raise _in_pieces(source, wanted[0], files, "llama_model")
    if source["quant"] and not matches and (packed := _with_quant(sorted(filter(names.is_packed, files)), quant)):
        raise FleetError(
            f"{source['repo']} has {quant} only as an archive, which llama.cpp cannot load: {names.listing(packed)}. "
            "Download all of its parts, unpack them, and set llama_model to the path of the result."
        )
    if not models:
        raise _no_match(source, files, "model", "llama_model")
    quants = sorted(set(filter(None, map(names.quant_of, models))))
    problem = f"has no quant {quant}" if source["quant"] and not matches else "has several models that match"
    if matches or not all(map(names.quant_of, models)):
        fix = f"{source['repo']}/FILE, with one of: {names.listing(matches or models)}"
    else:
        fix = f"{source['repo']}:QUANT, with one of: {names.listing(quants)}"
    raise FleetError(f"{source['repo']} {problem}. Set llama_model to {fix}.{_also_cut(cut)}")


def _default_quant(models: list[str], cut: list[str]) -> str:
    """Among different models, none is taken merely for being the first."""
    for quant in DEFAULT_QUANTS:
        if _with_quant([*models, *cut], quant):
            return quant
    is_one_model = len({frozenset(_words(path)) for path in models}) == 1
    return (is_one_model and names.quant_of(models[0])) or DEFAULT_QUANTS[0]


def choose_draft(source: HubSource, files: Mapping[str, HubFile], kinds: Sequence[str]) -> str:
    """A drafter of one of these kinds comes before a whole model. Some repositories hold nothing but drafters."""
    if not source["file"]:
        wanted = kinds if _models([*files, *_cut(files)]) else [*kinds, *names.DRAFTERS]
        if drafter := drafter_for("", source["quant"], files, wanted):
            return drafter
    return choose_model(source, files)


def drafter_for(model: str, quant: str | None, files: Mapping[str, HubFile], kinds: Sequence[str]) -> str | None:
    """Of the first kind that the repository has: the nearest to the model by folder, by name, and then by quant."""
    quant = quant or names.quant_of(model) or DEFAULT_QUANTS[0]

    def rank(path: str) -> tuple[int, int, bool, int]:
        own = names.quant_of(path) or ""
        return *_nearness(path, model), own != quant, abs(_bits(own) - _bits(quant))

    for kind in kinds:
        drafters = [path for path in _ggufs(files) if names.drafter_kind(path) == kind]
        if drafters:
            return min(drafters, key=rank)
    return None


def choose_projector(source: HubSource, files: Mapping[str, HubFile]) -> str:
    """The projector that llama_mmproj names."""
    if named := _named_file(source, files, "llama_mmproj"):
        return named
    projectors = _in_folder(source, list(filter(names.is_projector, _ggufs([*files, *_cut(files)]))))
    if source["quant"]:
        projectors = _with_quant(projectors, source["quant"])
    projectors, cut = _whole_and_cut(projectors, files)
    if cut and not projectors:
        raise _in_pieces(source, cut[0], files, "llama_mmproj")
    if not projectors:
        raise _no_match(source, files, "projector", "llama_mmproj")
    return min(projectors, key=_precision_rank)


def choose_text(source: HubSource, files: Mapping[str, HubFile]) -> str:
    if source["file"] in files:
        return str(source["file"])
    texts = sorted(path for path in files if path.endswith((".jinja", ".gbnf", ".json", ".txt")))
    raise FleetError(
        f"{describe(source)} names no file. Set llama_model to {source['repo']}/FILE"
        + (f", with one of: {names.listing(texts)}." if texts else ".")
    )


def wants_safetensors(source: HubSource, files: Mapping[str, HubFile]) -> bool:
    """A repository's own GGUF files come first."""
    return not source["file"] and not _models([*files, *_cut(files)])


def projector_for(model: str, files: Mapping[str, HubFile]) -> str | None:
    """The repository's projector for this model: the nearest by folder, then by name, then the best precision."""

    def rank(path: str) -> tuple[int, int, int]:
        return *_nearness(path, model), _precision_rank(path)

    def belongs(path: str) -> bool:
        folder = posixpath.dirname(path)
        return folder == _shared_folder(path, model) or names.is_projector(folder)

    return min((path for path in _ggufs(files) if names.is_projector(path) and belongs(path)), key=rank, default=None)


def alternatives(model: str, files: Mapping[str, HubFile]) -> list[Alternative]:
    """The other quants of the same model, smallest first."""
    sizes: dict[str, int] = {}
    for path in _whole_and_cut(_models(files), files)[0]:
        quant = names.quant_of(path)
        if quant and quant != names.quant_of(model) and _words(path) == _words(model):
            sizes[quant] = sum(file.size for part, file in files.items() if names.first_part(part) == path)
    return [{"quant": quant, "size": sizes[quant]} for quant in sorted(sizes, key=sizes.__getitem__)]


def _ggufs(files: Iterable[str]) -> list[str]:
    return sorted({names.first_part(path) for path in files if names.is_gguf(path)})


def _models(files: Iterable[str]) -> list[str]:
    models = [path for path in _ggufs(files) if not names.is_companion(path)]
    models = [path for path in models if not names.may_be_draft(path)] or models
    # Some publishers offer the same model both whole and in parts.
    whole = {names.stem_of(path) for path in models if not names.is_split(path)}
    return [path for path in models if not (names.is_split(path) and names.stem_of(path) in whole)]


def _cut(files: Mapping[str, HubFile]) -> dict[str, list[str]]:
    """The files that exist only in pieces. A name that ends in .gguf may be whole, and is left to its header."""
    in_parts = {names.stem_of(path) for path in _ggufs(files) if names.is_split(path)}
    return {
        whole: pieces
        for whole, pieces in names.cut_files(path for path in files if not names.is_gguf(path)).items()
        if whole not in files and (names.is_split(whole) or names.stem_of(whole) not in in_parts)
    }


def _whole_and_cut(paths: list[str], files: Mapping[str, HubFile]) -> tuple[list[str], list[str]]:
    cut = _ggufs(_cut(files))
    return [path for path in paths if path not in cut], [path for path in paths if path in cut]


def _in_pieces(source: HubSource, path: str, files: Mapping[str, HubFile], setting: str) -> FleetError:
    cut = _cut(files)
    paths = _ggufs([*files, *cut])
    whole, others = _whole_and_cut(
        _models(paths) if setting == "llama_model" else list(filter(names.is_projector, paths)), files
    )
    own = {name: pieces for name, pieces in cut.items() if names.first_part(name) == path}
    return FleetError(
        f"{path} in {source['repo']} {names.how_to_join(own, setting)}"
        + (f" Or choose one that is whole: {_quants(whole)}." if whole else "")
        + _also_cut([other for other in others if other != path])
    )


def _also_cut(paths: list[str]) -> str:
    return f" These come in pieces that must be joined first: {_quants(paths)}." if paths else ""


def _quants(paths: list[str]) -> str:
    return names.listing(sorted({names.quant_of(path) or path for path in paths}))


def _named_file(source: HubSource, files: Mapping[str, HubFile], setting: str) -> str | None:
    """The one file that the source names, ignoring letter case and a missing folder."""
    file = source["file"] or ""
    named = file if names.is_gguf(file) else names.whole_of(file)
    if not named or any(path.startswith(f"{file}/") for path in files):
        return None
    wanted, ggufs = names.first_part(named), _ggufs([*files, *_cut(files)])
    matches = [path for path in ggufs if f"/{path}".lower().endswith(f"/{wanted}".lower())]
    whole, cut = _whole_and_cut([wanted] if wanted in ggufs else matches, files)
    if cut and not whole:
        raise _in_pieces(source, cut[0], files, setting)
    if len(whole) != 1:
        raise _no_match(source, files, "file", setting)
    return whole[0]


def _in_folder(source: HubSource, paths: list[str]) -> list[str]:
    return [path for path in paths if not source["file"] or path.startswith(f"{source['file']}/")]


def _with_quant(paths: list[str], quant: str) -> list[str]:
    """Without an exact match, a whole word is enough: Q4_K_XL finds UD-Q4_K_XL, but Q4_K never finds Q4_K_M."""
    word = re.compile(rf"(?:^|[-./]){re.escape(quant)}[-./]", re.IGNORECASE)
    exact = [path for path in paths if names.quant_of(path) == quant]
    return exact or [path for path in paths if word.search(path) and not _names_another_quant(path, quant)]


def _names_another_quant(path: str, quant: str) -> bool:
    """For example, model-BF16-Q4_0.gguf mentions BF16, but is a Q4_0."""
    wanted = names.quant_of(quant)
    return wanted is not None and names.quant_of(path) not in (wanted, f"UD-{wanted}")


def _no_match(source: HubSource, files: Mapping[str, HubFile], what: str, setting: str) -> FleetError:
    repo = source["repo"]
    ggufs, cut = _whole_and_cut(_ggufs([*files, *_cut(files)]), files)
    if ggufs:
        return FleetError(
            f"{describe(source)} matches no single GGUF {what}. "
            f"Set {setting} to {repo}/FILE, with one of: {names.listing(ggufs)}.{_also_cut(cut)}"
        )
    if cut:
        return _in_pieces(source, cut[0], files, setting)
    weights = ", only safetensors weights" if any(path.endswith(".safetensors") for path in files) else ""
    return FleetError(
        f"{repo} has no GGUF file{weights}. Set {setting} to a repository with a GGUF conversion: "
        f"it is often named {posixpath.basename(repo)}-GGUF."
    )


def _precision_rank(path: str) -> int:
    quant = names.quant_of(path)
    return PROJECTOR_QUANTS.index(quant) if quant in PROJECTOR_QUANTS else len(PROJECTOR_QUANTS)


def _bits(quant: str) -> int:
    found = re.search(r"[0-9]{1,2}", quant)
    return int(found[0]) if found else 0


def _nearness(path: str, model: str) -> tuple[int, int]:
    """The nearest is the smallest."""
    return -len(_shared_folder(path, model)), -len(_words(path) & _words(model))


def _shared_folder(one: str, other: str) -> str:
    return posixpath.commonpath([posixpath.dirname(path).lstrip("/") for path in (one, other)])


def _words(path: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", names.without_quant(names.stem_of(path)).lower()))
