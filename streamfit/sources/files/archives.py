"""The one file in a zip archive."""

import zipfile
from pathlib import PurePosixPath
from typing import IO

from streamfit.decoding.paths import listed
from streamfit.errors import StreamfitError
from streamfit.sources.files.inputs import Content

_OF_WORKBOOKS = {"xl/workbook.xml", "xl/workbook.bin", "META-INF/manifest.xml"}
_ENCRYPTED = 1
LARGEST_WORKBOOK = 2**30
"""Unpacked. It is read whole."""


def only_member(file: IO[bytes], name: str) -> Content | None:
    """None for a workbook, which is such an archive too."""
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError):
        raise StreamfitError(
            f"{name} is a damaged zip archive or workbook: fetch it again"
        ) from None
    members = [member for member in archive.infolist() if _is_data(member)]
    if not _OF_WORKBOOKS.isdisjoint(archive.namelist()):
        if sum(member.file_size for member in members) > LARGEST_WORKBOOK:
            limit = f"{LARGEST_WORKBOOK >> 30} GiB"
            raise StreamfitError(f"{name} is a workbook of over {limit} unpacked: save it as CSV")
        return None
    if len(members) != 1:
        names = listed(member.filename for member in members) or "none"
        raise StreamfitError(
            f"{name} is a zip archive of {len(members)} files ({names}): unpack it, and name "
            "those to read"
        )
    [member] = members
    if member.flag_bits & _ENCRYPTED:
        raise StreamfitError(f"{name} is a zip archive with a password: unpack it")
    return Content(lambda: archive.open(member), member.file_size)


def _is_data(member: zipfile.ZipInfo) -> bool:
    """macOS adds hidden files of its own."""
    return not (member.filename.endswith("/") or PurePosixPath(member.filename).name[:1] == ".")
