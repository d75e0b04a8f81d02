"""An inventory source with no hosts, which tells any other inventory how to reach the lab."""

import shlex

import yaml

from lab import hosts, hub, source
from lab.common import ADDRESS, CACHE, FILES, FILES_URL, HUB_URL, LANE, REGISTRY, SOURCE_URL

PATH = CACHE / f"inventory{LANE}.yml"


def write(**more):
    variables = {
        "ansible_user": hosts.USER,
        "ansible_ssh_common_args": shlex.join(["-F", str(hosts.SSH_CONFIG)]),
        # Ansible names a shared connection after the host, and lanes may have hosts of the same name.
        "ansible_control_path_dir": f"~/.ansible/cp{LANE}",
        "lab_ssh_config": str(hosts.SSH_CONFIG),
        "lab_cache": str(CACHE),
        "lab_address": ADDRESS,
        "lab_hub": HUB_URL,
        "lab_hub_token": hub.TOKEN,
        "lab_files": FILES_URL,
        "lab_files_dir": str(FILES),
        "lab_source_url": SOURCE_URL,
        "lab_source_commit": source.commit(),
        "lab_registry": REGISTRY,
        **more,
    }
    PATH.write_text(yaml.safe_dump({"all": {"vars": variables}}, sort_keys=False))
    return PATH
