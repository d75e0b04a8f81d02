from ansible_collections.llamafleet.llamacpp.plugins.module_utils._operations.support import package_versions


def test_only_packages_that_matter_are_listed_and_a_half_installed_one_says_so():
    entries = [
        ("nvidia-l4t-core", "install ok half-configured", "36.4.4-20250616"),
        ("haproxy", "hold ok installed", "2.4.24"),
        ("docker.io", "deinstall ok config-files", "27.5"),
        ("acme-payroll", "install ok installed", "1"),
    ]
    database = "\n".join(f"Package: {name}\nStatus: {state}\nVersion: {version}\n" for name, state, version in entries)
    assert package_versions(database) == {"nvidia-l4t-core": "36.4.4-20250616 (half-configured)", "haproxy": "2.4.24"}
