"""Whether a TLS certificate may be deployed, and what to warn of."""

from __future__ import annotations

from typing import NamedTuple

from .draft import Draft

NOTICE_DAYS = 30


class Certificate(NamedTuple):
    """As it stands at the time of the run, for one host."""

    serial: int
    last_day: str
    days_left: int
    has_begun: bool
    names: list[str]
    covers_host: bool


def check_certificate(
    draft: Draft, user: str, address: str, wanted: Certificate | None, running: Certificate | None
) -> None:
    if wanted is None:
        return
    if (fault := why_invalid(wanted)) and wanted != running:
        draft.problems.append(
            f"llama_tls_cert {fault}, so clients of {user} would refuse it. Give a valid certificate."
        )
    elif fault or wanted.days_left < NOTICE_DAYS:
        draft.warnings.append(
            f"The certificate of {user} {fault or f'expires on {wanted.last_day}'}. Renew llama_tls_cert."
        )
    if not wanted.covers_host:
        draft.warnings.append(
            f"The certificate of {user} is for {', '.join(wanted.names) or 'no name'}, and not for {address}. "
            "Clients that use that address will refuse it."
        )


def why_invalid(certificate: Certificate) -> str:
    if certificate.days_left < 0:
        return f"expired on {certificate.last_day}"
    return "" if certificate.has_begun else "is not valid yet"
