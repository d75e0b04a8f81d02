import pytest

from ansible_collections.llamafleet.llamacpp.plugins.plugin_utils._ansible.certificates import read_certificates
from lab.common import sh


@pytest.mark.parametrize(("address", "is_covered"), [("FD00:0089:0::11", True), ("fd00:89::12", False)])
def test_an_ipv6_address_is_covered_however_it_is_written(tmp_path, address, is_covered):
    subject = ["-subj", "/CN=orin", "-addext", "subjectAltName=IP:fd00:89::11"]
    text = sh("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-keyout", tmp_path / "key", *subject)
    (certificate,) = read_certificates([f"{text}\n"], [address]).values()
    assert certificate.covers_host == is_covered
