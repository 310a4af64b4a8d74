"""A bundle as one zip file: `manifest.json`, and the files that it lists."""

import zipfile
import zlib
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError

from yoto_spec.config.limits import MIB, Limits
from yoto_spec.errors import InvalidInput, NewerFormat, TooLarge, Unreadable, quote
from yoto_spec.model.manifest import Bundle, Manifest
from yoto_spec.schema import explain

MANIFEST = "manifest.json"
#: What to do about a file that is not as `save` wrote it.
SAVE_AGAIN = "save the model again with model.save()"

_MOST_MANIFEST_BYTES = 32 * MIB
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError)


def write_zip(bundle: Bundle, target: BinaryIO) -> None:
    """Write a bundle uncompressed, since parameters hardly shrink. Equal bundles give equal bytes."""
    with zipfile.ZipFile(target, "w") as archive:
        for name, data in {MANIFEST: bundle.manifest.model_dump_json().encode(), **bundle.files}.items():
            archive.writestr(zipfile.ZipInfo(name), data)


def read_zip(source: Path | BinaryIO, limits: Limits) -> Bundle:
    """Read a bundle whose files are all there and intact. Nothing is unpacked to disk."""
    try:
        with zipfile.ZipFile(source) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            unpacked = sum(member.file_size for member in members)
            limits.check("max_model_bytes", unpacked, "the model's unpacked size in bytes")
            # Python unpacks the other methods in one piece, whatever size the file declares.
            if any(each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for each in members):
                raise InvalidInput(f"the model file is compressed with an unusual method; {SAVE_AGAIN}")
            files = {member.filename: _read_member(archive, member) for member in members}
    except _ZIP_ERRORS as error:
        raise InvalidInput(
            f"the model file is damaged, or is not a zip file ({error}); {SAVE_AGAIN}"
        ) from None
    if MANIFEST not in files:
        raise InvalidInput(f"the model file has no {MANIFEST}; {SAVE_AGAIN}")
    manifest = _parse_manifest(files.pop(MANIFEST))
    found = Bundle.checksums(files)
    for name in sorted(found.keys() | manifest.files.keys()):
        if name not in manifest.files:
            raise InvalidInput(
                f"the model file holds {quote(name)}, which its manifest does not list; {SAVE_AGAIN}"
            )
        if name not in found:
            raise InvalidInput(f"the model file is damaged: {quote(name)} is missing; {SAVE_AGAIN}")
        if found[name] != manifest.files[name]:
            raise InvalidInput(f"the model file is damaged: {quote(name)} fails its checksum; {SAVE_AGAIN}")
    return Bundle(manifest, files)


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    with archive.open(member) as file:
        return file.read(member.file_size)


def _parse_manifest(data: bytes) -> Manifest:
    if len(data) > _MOST_MANIFEST_BYTES:
        raise TooLarge(f"{MANIFEST} has {len(data):,} bytes, past the limit of {_MOST_MANIFEST_BYTES:,}")
    try:
        return Manifest.load(data, "the model file")
    except NewerFormat as error:
        raise InvalidInput(str(error)) from None
    except Unreadable as error:
        cause = error.__cause__
        detail = explain(cause.errors(), None) if isinstance(cause, ValidationError) else "it is not our JSON"
        raise InvalidInput(f"the model file's {MANIFEST} is damaged ({detail}); {SAVE_AGAIN}") from None
