from datetime import datetime, timezone

from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._transfer.certificate import new_identity


def test_another_library_accepts_each_key_and_signature_and_no_two_keys_are_alike():
    keys = set()
    for identity in (new_identity() for _ in range(10)):
        certificate = x509.load_pem_x509_certificate(identity.certificate.encode())
        certificate.verify_directly_issued_by(certificate)
        assert load_pem_private_key(identity.key.encode(), None).public_key() == certificate.public_key()
        assert certificate.not_valid_before_utc < datetime(1970, 1, 1, tzinfo=timezone.utc)
        keys.add(identity.key)
    assert len(keys) == 10
