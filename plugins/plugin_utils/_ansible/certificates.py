"""Reading TLS certificates, with the library that ansible-core itself needs."""

from __future__ import annotations

import contextlib
import ipaddress
from collections.abc import Iterable, Sequence
from datetime import datetime, timezone

from ...module_utils._base.tls import first_certificate
from .._plan.certificates import Certificate


def read_certificates(texts: Iterable[str], host_names: Sequence[str]) -> dict[str, Certificate]:
    """By the PEM text of the first certificate in each. A text that holds none is left for the check of the pair."""
    found = {}
    for pem in filter(None, map(first_certificate, texts)):
        with contextlib.suppress(ValueError):
            found[pem] = _read(pem, host_names)
    return found


def _read(pem: str, host_names: Sequence[str]) -> Certificate:
    from cryptography import x509  # only where TLS is in use: it is slow to import

    certificate, now = x509.load_pem_x509_certificate(pem.encode()), datetime.now(timezone.utc)
    # Older versions of the library have only the times without a zone, and newer ones warn of those.
    first, last = (
        getattr(certificate, f"{name}_utc", None) or getattr(certificate, name).replace(tzinfo=timezone.utc)
        for name in ("not_valid_before", "not_valid_after")
    )
    alternatives = [
        each.value for each in certificate.extensions if isinstance(each.value, x509.SubjectAlternativeName)
    ]
    names = [str(name.value) for each in alternatives for name in each]
    names = names or [str(each.value) for each in certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)]
    accepted = {form for host in map(_canonical, host_names) for form in (host, f"*.{host.partition('.')[2]}")}
    covers = not accepted.isdisjoint(map(str.lower, names))
    return Certificate(certificate.serial_number, f"{last:%Y-%m-%d}", (last - now).days, first <= now, names, covers)


def _canonical(host: str) -> str:
    """An IPv6 address can be written in many ways."""
    try:
        return str(ipaddress.ip_address(host))
    except ValueError:
        return host.lower()
