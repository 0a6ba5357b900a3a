"""The version of the protocol. Parties whose versions differ refuse each other, and say why."""

import re

from fedglm.common.errors import FedglmError

# Raise it with any change to the messages that an older party would misread or overlook.
PROTOCOL = 3
USER_AGENT = f"fedglm-protocol/{PROTOCOL}"  # gRPC sends it with every call


def protocol_in(user_agent: str) -> int:
    stated = re.match(r"fedglm-protocol/(\d{1,9})", user_agent)
    return int(stated[1]) if stated else 0


def check_protocol(theirs: int, they: str, we: str) -> None:
    """Both parties are named, since either may show the message. Version 1 stated none."""
    if theirs != PROTOCOL:
        raise FedglmError(
            "protocol",
            f"The versions of fedglm differ: {they} speaks protocol {theirs or 1}, and {we} speaks "
            f"{PROTOCOL}. Upgrade fedglm at {they if theirs < PROTOCOL else we}.",
        )
