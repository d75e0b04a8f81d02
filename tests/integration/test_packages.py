"""Real apt and dpkg, in a folder that they take for the whole system."""

import shutil
import subprocess
import sys

import pytest

from ansible_collections.llamafleet.llamacpp.plugins.module_utils._apt.install import install
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._base.errors import FleetError
from ansible_collections.llamafleet.llamacpp.plugins.module_utils._system.packages import (
    installed_packages,
    unfinished_packages,
)
from lab import debs
from lab.common import sh
from unit.module_utils.model_fakes import FileServer, Reply, dead_url, running

BOOTLOADER = "nvidia-l4t-bootloader"
FOLDERS = (
    *("etc/apt/sources.list.d", "etc/apt/apt.conf.d", "etc/apt/preferences.d", "usr/sbin", "var/tmp", "var/log/apt"),
    *("var/lib/dpkg/updates", "var/lib/dpkg/info", "var/lib/apt/lists/partial", "var/cache/apt/archives/partial"),
)


class Machine:
    def __init__(self, folder):
        self.root, self.repository, self.log = folder / "root", folder / "repository", folder / "scripts.log"
        self.database = self.root / "var/lib/dpkg/status"
        for name in FOLDERS:
            (self.root / name).mkdir(parents=True)
        self.database.touch()
        self.log.touch()
        self.dpkg = folder / "dpkg"
        confined = f"--root={self.root} --log=/dev/null --force-script-chrootless --force-not-root"
        self.dpkg.write_text(f'#!/bin/sh\nexec {shutil.which("dpkg")} {confined} "$@"\n')
        self.dpkg.chmod(0o755)
        settings = {"Dir": self.root, "Dir::State::status": self.database, "Dir::Bin::dpkg": self.dpkg}
        settings |= {"APT::Sandbox::User": "root", "Acquire::Retries": 0}
        (folder / "apt.conf").write_text("".join(f'{name} "{value}";\n' for name, value in settings.items()))
        self.environment = {"PATH": f"{folder}:/usr/sbin:/usr/bin:/sbin:/bin", "APT_CONFIG": str(folder / "apt.conf")}
        self.sound = f"deb [trusted=yes] file:{self.repository} ./\n"
        self.write("sources.list", self.sound)
        self.offer("base")
        self.offer("library", Pre_Depends="base")
        self.offer("server", Depends="library")

    def write(self, name, text):
        (self.root / "etc/apt" / name).write_text(text)

    def package(self, folder, name, version="1", ending="", triggers=None, **fields):
        """Each of its scripts notes that it ran."""
        noting = f'#!/bin/sh\necho "{name} $1" >> {self.log}\n'
        scripts = {"prerm": noting, "postinst": f"{noting}{ending}\n", **({"triggers": triggers} if triggers else {})}
        return debs.build(folder, name, version, scripts, **fields)

    def offer(self, name, version="1", **options):
        self.package(self.repository, name, version, **options)
        debs.index(self.repository)

    def has(self, name, *flags, **options):
        """Someone has given this package to dpkg before."""
        archive = self.package(self.root.parent / "theirs", name, **options)
        command = [self.dpkg, *(flags or ["--install"]), archive]
        subprocess.run(command, env=self.environment, capture_output=True, check=False)
        self.log.write_text("")

    def install(self, *names, start_services=True):
        request = {"names": list(names or ["server"]), "start_services": start_services}
        return install(request, self.environment, self.root)

    def refusal(self, *names):
        """Nothing has changed."""
        before = self.database.read_text()
        with pytest.raises(FleetError) as caught:
            self.install(*names)
        assert (self.database.read_text(), self.scripts) == (before, [])
        return str(caught.value)

    @property
    def scripts(self):
        return self.log.read_text().splitlines()

    @property
    def installed(self):
        return installed_packages(self.database)


OUR_SCRIPTS = ["base configure", "library configure", "server configure"]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture
def vendor():
    with running(FileServer()) as server:
        yield server


def publish(server, folder):
    debs.index(folder)
    for path in folder.iterdir():
        server.put(f"/./{path.name}", path.read_bytes())


def test_a_sound_machine_gets_its_packages_and_no_warning(machine):
    machine.offer("extra")
    machine.offer("client", Recommends="extra", Depends="server")
    assert machine.install("client") == {"busy": False, "warnings": []}
    assert machine.installed == ["base", "client", "library", "server"]
    assert [path.name for folder in ("var/tmp", "var/cache") for path in (machine.root / folder).iterdir()] == ["apt"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("sources.list.d/robots.list", "deb URL/gone stable main\n"),
        ("sources.list.d/robots.list", "deb [arch=all] URL/unsigned/ ./\n"),
        ("sources.list.d/robots.list", "deb URL/unsigned /\n"),
        ("sources.list.d/robots.list", "deb DEAD stable main\n"),
        ("sources.list.d/robots.list", "deb [trusted=yes] URL/garbled ./\n"),
        ("sources.list.d/robots.list", "<!doctype html>\n<p>Not found \xff</p>\n"),
        ("sources.list.d/robots.list", "deb URL/gone\n"),
        ("sources.list.d/robots.list", "deb [signed-by=/a.gpg] URL a main\ndeb [signed-by=/b.gpg] URL a main\n"),
        ("sources.list.d/robots.sources", "Types: deb\nURIs: URL/gone\nSuites: a b\nComponents: main\n"),
        ("sources.list.d/robots.sources", "deb URL stable main\n"),
        ("sources.list", "sudo apt update\nSOUND"),
    ],
)
def test_a_broken_source_is_named_and_stops_nothing(machine, vendor, name, text):
    for folder in ("/unsigned", "/unsigned/."):
        vendor.put(f"{folder}/Release", (machine.repository / "Release").read_bytes())
    vendor.put("/garbled/./Packages", b"Title: Please log in\n")
    with dead_url() as dead:
        text = text.replace("URL", vendor.url).replace("DEAD", dead).replace("//", "//me:s3cret@")
        machine.write(name, text := text.replace("SOUND", machine.sound))
        (warning,) = machine.install()["warnings"]
    assert machine.scripts == OUR_SCRIPTS
    assert f"{machine.root}/etc/apt/{name} (" in warning
    assert "s3cret" not in warning
    assert "llamafleet-apt" not in warning
    assert (machine.root / "etc/apt" / name).read_text() == text


def test_an_expired_key_stops_nothing_and_its_packages_are_not_trusted(machine, tmp_path):
    theirs = machine.package(tmp_path / "vendor", "server", "2").parent
    debs.index(theirs)
    (tmp_path / "gpg").mkdir(mode=0o700)
    gpg = ["gpg", f"--homedir={tmp_path}/gpg", "--batch", "--faked-system-time=20220101T000000!"]
    try:
        sh(*gpg, "--passphrase=", "--quick-generate-key", "Robots", "ed25519", "sign", "1d")
        sh(*gpg, f"--output={theirs}/InRelease", "--clearsign", theirs / "Release")
        sh(*gpg, f"--output={tmp_path}/key.gpg", "--export")
    finally:
        sh("gpgconf", f"--homedir={tmp_path}/gpg", "--kill", "gpg-agent")
    machine.write("sources.list.d/robots.list", f"deb [signed-by={tmp_path}/key.gpg] file://{theirs} ./\n")
    (warning,) = machine.install()["warnings"]
    assert "robots.list" in warning
    assert "EXP" in warning.upper()
    assert "Version: 2" not in machine.database.read_text()


@pytest.mark.parametrize("is_stuck", [False, True])
def test_the_old_list_of_a_source_that_is_gone_is_passed_over(machine, vendor, tmp_path, is_stuck):
    publish(vendor, machine.package(tmp_path / "vendor", "server", "2").parent)
    machine.write("sources.list.d/robots.list", f"deb [trusted=yes] {vendor.url} ./\n")
    sh("apt-get", "update", env=machine.environment)
    vendor.files.clear()
    if is_stuck:
        machine.has(BOOTLOADER, "--unpack")
    assert "robots.list" in machine.install()["warnings"][0]
    assert machine.scripts == OUR_SCRIPTS


def test_a_package_of_a_broken_source_is_named_with_the_file(machine, vendor):
    machine.write("sources.list.d/cuda.list", f"deb {vendor.url} stable main\n")
    message = machine.refusal("server", "cuda-nvcc")
    assert "No working source of this node has cuda-nvcc" in message
    assert "sources.list.d/cuda.list" in message


@pytest.mark.parametrize(("flag", "state"), [("--install", "half-configured"), ("--unpack", "unpacked")])
def test_an_unfinished_package_stays_as_it_is(machine, flag, state):
    machine.has(BOOTLOADER, flag, ending="exit 1")
    (warning,) = machine.install()["warnings"]
    assert machine.scripts == OUR_SCRIPTS
    assert unfinished_packages(machine.database) == {BOOTLOADER: state}
    assert f"sudo dpkg --configure {BOOTLOADER}" in warning


def test_the_pending_triggers_of_others_wait_and_ours_run(machine):
    machine.has("boot-files", triggers="interest-noawait boot\n")
    machine.has("libc-bin", triggers="interest-noawait ldconfig\n")
    machine.has("module", "--no-triggers", "--install", triggers="activate-noawait boot\n")
    machine.offer("library", Pre_Depends="base", Depends="boot-files", triggers="activate-noawait ldconfig\n")
    machine.install()
    assert machine.scripts == [*OUR_SCRIPTS, "libc-bin triggered"]
    assert unfinished_packages(machine.database) == {"boot-files": "triggers-pending"}


def test_a_dpkg_that_lost_power_stops_nothing(machine):
    entry = f"Package: {BOOTLOADER}\nStatus: install ok half-configured\nVersion: 1\nArchitecture: all\n"
    (machine.database.parent / "updates/0000").write_text(entry)
    machine.install()
    assert machine.scripts == OUR_SCRIPTS
    assert unfinished_packages(machine.database) == {BOOTLOADER: "half-configured"}


@pytest.mark.parametrize("needs", ["theirs", "theirs (>= 2)", "missing | theirs"])
def test_an_unfinished_package_that_ours_need_is_refused_by_name(machine, needs):
    machine.has("theirs", ending="exit 1")
    machine.offer("theirs", "2")
    machine.offer("client", Depends=f"server, {needs}")
    assert "sudo dpkg --configure theirs" in machine.refusal("client")


@pytest.mark.parametrize("is_stuck", [False, True])
def test_what_a_run_left_unfinished_is_named_and_the_next_finishes_it(machine, tmp_path, is_stuck):
    machine.offer("library", ending=f"test -e {tmp_path}/mended")
    if is_stuck:
        machine.has(BOOTLOADER, "--unpack")
    with pytest.raises(FleetError, match="sudo dpkg --configure library"):
        machine.install()
    (tmp_path / "mended").touch()
    machine.install()
    assert machine.installed == ["library", "server"]


@pytest.mark.parametrize("name", ["nvidia-l4t-core", "linux-image-6.8.0-1-nvidia", "grub-efi-arm64", "u-boot-rpi"])
def test_no_kernel_or_bootloader_is_upgraded(machine, name):
    machine.has(name)
    machine.offer(name, "2")
    machine.offer("client", Depends=f"{name} (>= 2)")
    assert f"would install or upgrade {name}." in machine.refusal("client")


def test_a_library_may_be_upgraded(machine):
    machine.has("linux-libc-dev")
    machine.offer("linux-libc-dev", "2")
    machine.offer("client", Depends="linux-libc-dev (>= 2)")
    machine.install("client")
    assert "client" in machine.installed


def test_nothing_is_removed(machine):
    machine.has("docker-ce")
    machine.offer("client", Conflicts="docker-ce")
    assert "would remove docker-ce." in machine.refusal("client")


def test_a_half_installed_package_is_not_installed_again(machine):
    machine.has(BOOTLOADER)
    machine.database.write_text(machine.database.read_text().replace("ok installed", "reinstreq half-installed"))
    message = machine.refusal()  # apt will not work while it knows no file for it
    assert BOOTLOADER in message
    assert "sudo dpkg --install" in message
    machine.offer(BOOTLOADER)
    (warning,) = machine.install()["warnings"]
    assert machine.scripts == OUR_SCRIPTS
    assert unfinished_packages(machine.database) == {BOOTLOADER: "half-installed"}
    assert f"sudo apt install --reinstall {BOOTLOADER}" in warning


def test_broken_dependencies_are_named_with_their_command(machine):
    machine.has("theirs", "--unpack", Depends="missing")
    message = machine.refusal()
    assert "theirs : Depends: missing" in message
    assert "sudo apt --fix-broken install" in message


@pytest.mark.parametrize("name", ["apt.conf.d/99typo", "preferences.d/typo"])
def test_a_broken_setting_is_named(machine, name):
    machine.write(name, 'Typo: "a" "b" "c"\n')
    assert f"Correct or remove {machine.root}/etc/apt/{name}" in machine.refusal()


def test_apt_takes_the_proxy_that_a_download_would(machine, vendor):
    publish(vendor, machine.repository)
    machine.write("sources.list", f"deb [trusted=yes] {vendor.url} ./\n")
    with running(FileServer()) as proxy:
        proxy.answer = lambda *_: Reply(407)
        machine.environment["ALL_PROXY"] = proxy.url
        assert "Proxy Authentication Required" in machine.refusal()
        machine.environment["no_proxy"] = "127.0.0.0/8"
        assert machine.install()["warnings"] == []


@pytest.mark.parametrize("lock", ["dpkg/lock-frontend", "apt/lists/lock", "../cache/apt/archives/lock"])
def test_another_user_of_apt_is_waited_for(machine, lock):
    hold = (
        f"import fcntl; f = open('{machine.root}/var/lib/{lock}', 'w'); fcntl.lockf(f, 2); print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert machine.install()["busy"]
        holder.communicate(b"\n")
    assert not machine.install()["busy"]


@pytest.mark.parametrize("own_policy", [None, "#!/bin/sh\nexit 0\n"])
def test_services_can_be_kept_from_starting(machine, own_policy):
    policy = machine.root / "usr/sbin/policy-rc.d"
    if own_policy:
        policy.write_text(own_policy)
    machine.offer("daemon", ending=f"{policy}; echo $? >> {machine.log}")
    machine.install("daemon", start_services=False)
    assert machine.scripts == ["daemon configure", "101"]
    assert [path.read_text() for path in policy.parent.iterdir()] == ([own_policy] if own_policy else [])


def test_a_failed_download_is_not_blamed_on_a_proxy_for_its_name(machine, vendor):
    machine.offer("haproxy")
    publish(vendor, machine.repository)
    del vendor.files["/./haproxy_1_all.deb"]
    machine.write("sources.list", f"deb [trusted=yes] {vendor.url.replace('//', '//me:s3cret@')} ./\n")
    message = machine.refusal("haproxy")
    assert "haproxy_1_all.deb" in message
    assert "Check the node's network" in message
    assert "s3cret" not in message
