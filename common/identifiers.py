"""Names of members and studies, which reach file paths, certificates, logs and terminals."""

import os
import re

from fedglm.common.errors import bad_settings

COORDINATOR = "coordinator"
LONGEST_NAME = 200  # bytes of UTF-8, which leaves room for a suffix in a file's name
_ON_WINDOWS = os.name == "nt"
# There "a:b" is a file on drive A, and "con.toml" is the console.
_NO_WINDOWS_FILE = re.compile(r'(?i)[<>:"|?*]|^(con|prn|aux|nul|(com|lpt)[0-9¹²³]) *(\.|$)')


def is_name(text: str) -> bool:
    return (
        text.isprintable()
        and 0 < len(text.encode()) <= LONGEST_NAME
        and text == text.strip()
        and not re.search(r"^\.|[/\\]", text)
    )


def check_name(text: str, what: str) -> str:
    if not is_name(text):
        raise bad_settings(
            f"{text[:60]!r} cannot name a {what}. Use 1 to {LONGEST_NAME} bytes of printable text "
            "with no slash, no dot at the start and no space at either end."
        )
    return text


def check_file_name(text: str, what: str) -> str:
    """As `check_name`, for a name that also becomes a file's name."""
    if _ON_WINDOWS and _NO_WINDOWS_FILE.search(text):
        raise bad_settings(
            f'On Windows, {text[:60]!r} cannot name a {what}. Use none of <>:"|?*, and not the '
            "name of a device such as CON or AUX."
        )
    return check_name(text, what)


def is_id(text: str) -> bool:
    """Whether the text has the form of a job's or an attempt's id."""
    return re.fullmatch(r"[0-9a-f]{32}", text) is not None


def printable(text: str) -> str:
    """Another party's text, made unable to forge a log line or steer a terminal."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
