"""The one exception that users see: a stable reason, and a sentence that says what to do."""

from typing import Literal, Self, get_args

from fedglm.protos.job_pb2 import Failure

Reason = Literal[
    "bad_data",
    "bad_formula",
    "bad_settings",
    "cancelled",
    "coordinator_unavailable",
    "held",
    "internal",
    "no_overlap",
    "not_converged",
    "not_found",
    "policy",
    "protocol",
    "separation",
    "site_unavailable",
    "too_large",
    "unauthorised",
    "unsupported",
]
_REASONS: dict[str, Reason] = {reason: reason for reason in get_args(Reason)}
_LONGEST_MESSAGE = 2000


class FedglmError(Exception):
    """A refusal or a failure.

    `message` may travel to other parties, so it never quotes a cell. `private` may quote one: it
    is for the site's own operator and is never sent. `position` points into the formula, from 1.
    """

    def __init__(
        self,
        reason: Reason,
        message: str,
        site: str | None = None,
        private: str = "",
        position: int = 0,
    ) -> None:
        super().__init__(reason, message, site, private, position)
        self.reason = reason
        self.message = message
        self.site = site
        self.private = private
        self.position = position

    def __str__(self) -> str:
        return f"Site {self.site}: {self.message}" if self.site else self.message

    def to_failure(self) -> Failure:
        return Failure(
            reason=self.reason,
            message=self.message[:_LONGEST_MESSAGE],
            site=self.site or "",
            position=self.position,
        )

    @classmethod
    def from_failure(cls, failure: Failure) -> Self:
        reason = _REASONS.get(failure.reason, "internal")
        message = failure.message[:_LONGEST_MESSAGE]
        return cls(reason, message, failure.site or None, position=failure.position)
