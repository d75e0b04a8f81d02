"""A key and a self-signed certificate for one transfer. Python cannot make these, and a node may lack openssl.

Only the key's generation and that one signature happen here, before anyone can connect. TLS itself is the ssl module's.
"""

from __future__ import annotations

import base64
import hashlib
import secrets
from typing import NamedTuple, Tuple

Point = Tuple[int, int]

# The curve P-256, from FIPS 186.
_PRIME = 2**256 - 2**224 + 2**192 + 2**96 - 1
_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551
_GENERATOR = (
    0x6B17D1F2E12C4247F8BCE6E563A440F277037D812DEB33A0F4A13945D898C296,
    0x4FE342E2FE1A7F9B8EE7EB4A7C0F9E162BCE33576B315ECECBB6406837BF51F5,
)

_INTEGER, _BITS, _OCTETS, _TEXT, _UTC_TIME, _LONG_TIME, _SEQUENCE, _SET = 0x02, 0x03, 0x04, 0x0C, 0x17, 0x18, 0x30, 0x31
_CURVE_FIELD = 0xA0
_P256 = bytes.fromhex("06082a8648ce3d030107")
_EC_PUBLIC_KEY = bytes.fromhex("06072a8648ce3d0201")
_ECDSA_WITH_SHA256 = bytes.fromhex("06082a8648ce3d040302")
_COMMON_NAME = bytes.fromhex("0603550403")


class Identity(NamedTuple):
    """In PEM."""

    certificate: str
    key: str


def new_identity() -> Identity:
    private = _random_scalar()
    public = b"\x04" + b"".join(part.to_bytes(32, "big") for part in _times_generator(private))
    algorithm = _der(_SEQUENCE, _ECDSA_WITH_SHA256)
    name = _der(_SEQUENCE, _der(_SET, _der(_SEQUENCE, _COMMON_NAME, _der(_TEXT, b"llamafleet transfer"))))
    # A board without a battery may believe that it is 1970.
    always = _der(_SEQUENCE, _der(_UTC_TIME, b"690101000000Z"), _der(_LONG_TIME, b"99991231235959Z"))
    key_info = _der(_SEQUENCE, _der(_SEQUENCE, _EC_PUBLIC_KEY, _P256), _der(_BITS, b"\0", public))
    body = _der(_SEQUENCE, _integer(1), algorithm, name, always, name, key_info)
    certificate = _der(_SEQUENCE, body, algorithm, _der(_BITS, b"\0", _signature(body, private)))
    key = _der(_SEQUENCE, _integer(1), _der(_OCTETS, private.to_bytes(32, "big")), _der(_CURVE_FIELD, _P256))
    return Identity(_pem("CERTIFICATE", certificate), _pem("EC PRIVATE KEY", key))


def _signature(message: bytes, private: int) -> bytes:
    nonce, digest = _random_scalar(), int.from_bytes(hashlib.sha256(message).digest(), "big")
    commitment = _times_generator(nonce)[0] % _ORDER
    proof = pow(nonce, -1, _ORDER) * (digest + commitment * private) % _ORDER
    return _der(_SEQUENCE, _integer(commitment), _integer(proof))


def _random_scalar() -> int:
    return 1 + secrets.randbelow(_ORDER - 1)


def _times_generator(scalar: int) -> Point:
    """Every partial sum is below the curve's order, so none is the point at infinity."""
    point = _GENERATOR
    for bit in f"{scalar:b}"[1:]:
        point = _sum(point, point)
        if bit == "1":
            point = _sum(point, _GENERATOR)
    return point


def _sum(first: Point, second: Point) -> Point:
    (x1, y1), (x2, y2) = first, second
    rise, run = (3 * x1 * x1 - 3, 2 * y1) if first == second else (y2 - y1, x2 - x1)
    slope = rise * pow(run, -1, _PRIME) % _PRIME
    x3 = (slope * slope - x1 - x2) % _PRIME
    return x3, (slope * (x1 - x3) - y1) % _PRIME


def _der(tag: int, *parts: bytes) -> bytes:
    content = b"".join(parts)
    if len(content) < 0x80:
        return bytes([tag, len(content)]) + content
    length = len(content).to_bytes((len(content).bit_length() + 7) // 8, "big")
    return bytes([tag, 0x80 + len(length)]) + length + content


def _integer(value: int) -> bytes:
    return _der(_INTEGER, value.to_bytes(value.bit_length() // 8 + 1, "big"))


def _pem(label: str, content: bytes) -> str:
    return f"-----BEGIN {label}-----\n{base64.encodebytes(content).decode()}-----END {label}-----\n"
