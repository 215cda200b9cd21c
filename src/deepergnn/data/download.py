"""Fetching a public data set into the cache. It stays zipped, and appears only once it is whole."""

import os
import zipfile
from pathlib import Path
from typing import Any

import pooch
import requests

from deepergnn.data.limits import check_limit
from deepergnn.data.sources import file_source, reading, zip_members
from deepergnn.errors import InputError
from deepergnn.files import cache_folder
from deepergnn.terminal import log, progress

RETRIES = 3
_TIMEOUT_SECONDS = 60


class _Refused(Exception):
    """An answer that asking again would not change."""


def download(name: str, address: str) -> Path:
    if mirror := os.environ.get("DEEPERGNN_MIRROR"):
        address = f"{mirror.rstrip('/')}/{name}.zip"
    file = f"{name}.zip"
    store = pooch.Pooch(
        cache_folder() / "downloads", "", {file: None}, {file: address}, retry_if_failed=RETRIES
    )
    if not (store.abspath / file).exists():
        log.info("Downloading %s to %s", address, store.abspath)
    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(store.fetch(file, downloader=_fetch))
    except (_Refused, ValueError, OSError) as error:
        raise InputError(
            f"{name} could not be downloaded from {address}, and nothing was kept: {error} "
            "Try again, or download it yourself and give the zip's path."
        ) from None


def _fetch(address: str, scratch: str, _: Any) -> None:
    """Pooch retries on a ValueError or a failed request, and moves `scratch` into place."""
    with (
        requests.get(address, stream=True, timeout=_TIMEOUT_SECONDS) as response,
        Path(scratch).open("wb") as file,
        progress("Downloading (bytes)") as meter,
    ):
        if response.status_code in (401, 403, 404, 410):
            raise _Refused(f"the server answered {response.status_code}.")
        response.raise_for_status()
        meter.expect(int(response.headers.get("content-length", 0)) or None)
        for block in response.iter_content(2**20):
            check_limit("unpacked bytes", file.tell() + len(block), address)
            file.write(block)
            meter.advance(len(block))
    if not zipfile.is_zipfile(scratch):
        raise ValueError("what arrived is cut short, or is not a zip.")
    zip_members(file_source(scratch))
    with reading("What arrived", "a zip"), zipfile.ZipFile(scratch) as archive:
        if damaged := archive.testzip():
            raise ValueError(f"{damaged} fails its checksum")
