"""A site's share of each fit, one JSON file a job."""

import json
from pathlib import Path

from google.protobuf import json_format

from fedglm.common.causes import Cause
from fedglm.common.errors import FedglmError, bad_settings
from fedglm.common.files import check_version, read_bytes, write_private
from fedglm.common.identifiers import is_id
from fedglm.protos.result_pb2 import FitResult

FORMAT_VERSION = 2


def save_model(directory: Path, share: FitResult) -> None:
    fit = json_format.MessageToDict(share, preserving_proto_field_name=True)
    stored = json.dumps({"version": FORMAT_VERSION, "fit": fit}, indent=1)
    write_private(_path(directory, share.job_id), stored.encode())


def load_model(directory: Path, job_id: str) -> FitResult:
    path = _path(directory, job_id)
    if not path.exists():
        raise FedglmError.of(Cause.NO_SUCH_FIT, job_id)
    return _read(path)


def list_models(directory: Path) -> list[FitResult]:
    """The oldest first."""
    paths = sorted((directory / "models").glob("*.json"), key=lambda path: path.stat().st_mtime)
    return [_read(path) for path in paths]


def _path(directory: Path, job_id: str) -> Path:
    if not is_id(job_id):
        raise FedglmError("not_found", "A fit's id is 32 hex digits. `fedglm jobs` lists them.")
    return directory / "models" / f"{job_id}.json"


def _read(path: Path) -> FitResult:
    try:
        stored = json.loads(read_bytes(path))
        check_version(stored["version"], FORMAT_VERSION, path)
        return json_format.ParseDict(stored["fit"], FitResult())
    except (ValueError, KeyError, TypeError, json_format.ParseError):
        raise bad_settings(
            f"The file models/{path.name} is damaged. Restore it from a backup, or remove it."
        ) from None
