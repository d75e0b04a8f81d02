#!/bin/sh
# Serves a model from a real NVIDIA GPU under the real unit, writes support.json, and uninstalls. $1 is the inventory.
set -u
inventory=$1
play() { ansible-playbook --inventory "$inventory" "$@"; }

play tests/gpu/unused.yml || exit
play site.yml && play tests/gpu/check.yml
status=$?
play support.yml
play uninstall.yml -e llama_remove_models=true || exit
exit $status
