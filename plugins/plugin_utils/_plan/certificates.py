"""Whether a TLS certificate may be deployed, and what to warn of."""

from __future__ import annotations

from .result import Certificate, Plan

NOTICE_DAYS = 30


def plan_certificate(plan: Plan, user: str, wanted: Certificate | None, running: Certificate | None) -> None:
    if wanted is None:
        return
    if (fault := why_invalid(wanted)) and wanted != running:
        plan.problems.append(f"llama_tls_cert {fault}, so clients of {user} would refuse it. Give a valid certificate.")
    elif fault or wanted.days_left < NOTICE_DAYS:
        plan.warnings.append(
            f"The certificate of {user} {fault or f'expires on {wanted.last_day}'}. Renew llama_tls_cert."
        )
    if not wanted.covers_host:
        plan.warnings.append(
            f"The certificate of {user} is for {', '.join(wanted.names) or 'no name'}, and not for {plan.address}. "
            "Clients that use that address will refuse it."
        )


def why_invalid(certificate: Certificate) -> str:
    if certificate.days_left < 0:
        return f"expired on {certificate.last_day}"
    return "" if certificate.has_begun else "is not valid yet"
