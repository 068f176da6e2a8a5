"""The metadata and checksum of a model file, which can be verified without torch."""

import hashlib
import io
import json
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import safetensors

from ablation.errors import BadInput

# Format 2 adds users' code, and format 3 a checksum and version 2 of site discovery.
FORMAT = 3
METADATA_KEY = "ablation"


def encode_metadata(metadata: dict[str, Any], content: bytes) -> dict[str, str]:
    """Return the safetensors metadata for a file with the tensors of the safetensors file `content`."""
    metadata = {"format": FORMAT, **metadata}
    checksum = _compute_checksum(metadata, io.BytesIO(content))
    return {METADATA_KEY: json.dumps(metadata | {"checksum": checksum})}


def read_metadata(file: str | PathLike[str]) -> dict[str, Any]:
    """Return the metadata of a model file without its checksum.

    Raises:
        BadInput: If the file is missing, damaged, of a newer format or no model file.
    """
    try:
        with safetensors.safe_open(file, "np") as opened:
            text = (opened.metadata() or {}).get(METADATA_KEY)
    except (OSError, safetensors.SafetensorError) as error:
        raise BadInput(f"cannot read {file} as a safetensors file: {error}") from None
    if text is None:
        raise BadInput(f"{file} holds no config, so it was not made by ablation export")
    try:
        metadata: dict[str, Any] = json.loads(text)
        is_newer, has_checksum = metadata["format"] > FORMAT, metadata["format"] >= 3
    except (ValueError, KeyError, TypeError) as error:
        raise BadInput(f"{file} is damaged: its metadata cannot be read ({error!r})") from None
    if is_newer:
        raise BadInput(
            f"{file} has format {metadata['format']}, and this release reads format {FORMAT}; "
            "upgrade ablation"
        )
    if has_checksum:
        with Path(file).open("rb") as stream:
            if metadata.pop("checksum", None) != _compute_checksum(metadata, stream):
                raise BadInput(f"{file} is damaged: its content does not match its checksum")
    return metadata


def is_intact(file: Path) -> bool:
    try:
        read_metadata(file)
    except BadInput:
        return False
    return True


def _compute_checksum(metadata: dict[str, Any], stream: BinaryIO) -> str:
    """Cover `metadata` and the tensors' bytes, which follow a header that starts with its own length."""
    stream.seek(8 + int.from_bytes(stream.read(8), "little"))
    checksum = hashlib.sha256(json.dumps(metadata).encode())
    while block := stream.read(1 << 20):
        checksum.update(block)
    return checksum.hexdigest()
