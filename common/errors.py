"""The one exception that users see: a stable reason, and a sentence that says what to do."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Self, get_args

from fedglm.common.causes import Cause, Reason
from fedglm.common.names import listed

if TYPE_CHECKING:
    from fedglm.protos.job_pb2 import Failure

_REASONS: dict[str, Reason] = {reason: reason for reason in get_args(Reason)}
_LONGEST_MESSAGE = 2000
# What the recipient says of an error that left a site with a reason and no cause.
GENERAL: dict[Reason, str] = {
    "bad_data": "Its table cannot be read, or cannot be used for this job.",
    "bad_formula": "It cannot apply the formula to its table.",
    "bad_settings": "Its settings or its files need mending.",
    "held": "The job is held until a site's data steward approves it.",
    "internal": "It failed unexpectedly.",
    "policy": "Its policy or the disclosure rules forbid this job.",
    "protocol": "It was sent something that breaks the protocol, perhaps by another version.",
    "site_unavailable": "It cannot take part at present.",
    "too_large": "The job or its table is past one of its limits.",
}
_GENERAL_REMEDY = "Its operator will find the cause in its log, or with `fedglm doctor`."


class FedglmError(Exception):
    """A refusal or a failure.

    Of a site's error, only `cause` and `names` can leave the site. `message` goes to its logs and
    never quotes a cell. `private` may quote one, and is only for its operator's eyes. `position`
    points into the formula, from 1.
    """

    cause: Cause | None = None
    names: tuple[str, ...] = ()
    is_heard = False  # from another party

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

    @classmethod
    def of(
        cls,
        cause: Cause,
        *names: str,
        site: str | None = None,
        private: str = "",
        position: int = 0,
    ) -> Self:
        """An error that reads the same at the site and beyond it."""
        message = cause.sentence.format(*names, all=listed(names))
        return cls(cause.reason, message, site, private, position).leaving_as(cause, *names)

    def leaving_as(self, cause: Cause, *names: str) -> Self:
        """For an error whose own message says more than may leave the site."""
        self.cause, self.names = cause, names
        return self

    def __str__(self) -> str:
        return f"Site {self.site}: {self.message}" if self.site else self.message

    def to_failure(self) -> Failure:
        from fedglm.protos.job_pb2 import Failure  # only now, so that --help needs no protobuf

        return Failure(
            reason=self.reason,
            message=self.message[:_LONGEST_MESSAGE],
            site=self.site or "",
            position=self.position,
        )

    @classmethod
    def from_failure(cls, failure: Failure) -> Self:
        error = cls._worded(failure)
        error.is_heard = True
        return error

    @classmethod
    def _worded(cls, failure: Failure) -> Self:
        site, names = failure.site or None, [name[:200] for name in failure.names]
        with suppress(KeyError, IndexError):  # no cause, or one of another version
            return cls.of(Cause[failure.cause], *names, site=site, position=failure.position)
        reason = _REASONS.get(failure.reason, "internal")
        general = f"{GENERAL.get(reason, 'It stopped the job.')} {_GENERAL_REMEDY}"
        message = failure.message[:_LONGEST_MESSAGE] or general
        return cls(reason, message, site, position=failure.position)


def bad_data(message: str, private: str = "", position: int = 0) -> FedglmError:
    return FedglmError("bad_data", message, private=private, position=position)


def bad_settings(message: str) -> FedglmError:
    return FedglmError("bad_settings", message)


def unsupported(message: str, position: int = 0) -> FedglmError:
    return FedglmError("unsupported", message, position=position)
