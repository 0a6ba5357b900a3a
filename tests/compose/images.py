"""Builds the images with no network inside the build, from wheels that this machine fetches."""

import os
import secrets
import shutil
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from compose.engine import ROOT, Project, docker, run, succeeds

OFFICIAL_BASE = "python:3.11-slim"
LOCAL_BASE = "fedglm-test-base:bookworm"  # kept for the next run, as a pulled image would be
PYTHON = "3.11"  # of both


@contextmanager
def built(folder):
    """Yields the variables by which the compose files find the images."""
    tag = f"fedglm-test-{secrets.token_hex(4)}"
    names = {
        "FEDGLM_BASE": f"{tag}:base",
        "FEDGLM_IMAGE": f"{tag}:service",
        "FEDGLM_DEMO_IMAGE": f"{tag}:demo",
    }
    with ThreadPoolExecutor() as pool:  # both mostly wait for downloads
        base = pool.submit(_base, folder / "base")
        source = _source_with_wheels(folder / "source")
    try:
        # Every stage inherits the label, so that all can be removed, and no others.
        labelled = f"FROM {base.result()}\nLABEL {tag}=1\n"
        docker("build", "--tag", names["FEDGLM_BASE"], "-", input=labelled)
        Project([source / "docker-compose.yml"], names).compose("build")
        argument = f"--build-arg=BASE={names['FEDGLM_BASE']}"
        docker("build", argument, "--tag", names["FEDGLM_IMAGE"], source)
        yield names
    finally:
        docker("image", "prune", "--all", "--force", f"--filter=label={tag}")


def _base(folder):
    for image in (OFFICIAL_BASE, LOCAL_BASE):
        if succeeds("docker", "image", "inspect", image):
            return image
    if succeeds("docker", "pull", OFFICIAL_BASE):
        return OFFICIAL_BASE
    as_root = ["sudo"] if os.geteuid() else []
    archive = folder.with_suffix(".tar")
    try:
        packages = ["--variant=minbase", "--include=python3-venv"]
        run(*as_root, "debootstrap", *packages, "bookworm", folder)
        run(*as_root, "tar", "-cf", archive, "-C", folder, "--exclude=./var/cache/apt", ".")
        docker("import", archive, LOCAL_BASE)
    finally:
        run(*as_root, "rm", "-rf", "--one-file-system", folder, archive)
    return LOCAL_BASE


def _source_with_wheels(folder):
    """A copy, so that the checkout gains no wheelhouse."""
    caches = ".*_cache", "__pycache__", ".hypothesis"  # which other tests may be writing
    unused = shutil.ignore_patterns(".git", ".venv", ".work", "wheelhouse", *caches)
    shutil.copytree(ROOT, folder, symlinks=True, ignore=unused)
    settings = tomllib.loads((folder / "pyproject.toml").read_text())
    needed = settings["project"]["dependencies"] + settings["build-system"]["requires"]
    needed += settings["project"]["optional-dependencies"]["console"]
    options = [f"--dest={folder}/wheelhouse", f"--python-version={PYTHON}", "--only-binary=:all:"]
    run(sys.executable, "-m", "pip", "download", *options, *needed)
    return folder
