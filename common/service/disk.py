"""Whether a party can still write to its directory."""

import tempfile
from pathlib import Path

from fedglm.common.errors import bad_settings

_TRIAL_BYTES = 256 << 10  # more than a small job writes


def check_room(directory: Path) -> str:
    """Writes a trial file, since a count of free space misses quotas and read-only mounts."""
    try:
        with tempfile.TemporaryFile(dir=directory) as trial:
            trial.write(bytes(_TRIAL_BYTES))
    except OSError as error:
        raise bad_settings(
            f"Nothing can be stored in {directory} ({error.strerror}), so jobs fail. "
            "Make room on its disk, and check that this user may write there."
        ) from None
    return "There is room to write."
