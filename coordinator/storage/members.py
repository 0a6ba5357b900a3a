"""Who belongs to the consortium: invitations, enrolment, renewal and revocation."""

import sqlite3
import time
from typing import Literal, NamedTuple

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey

from fedglm.common.crypto.signing import fingerprint, public_bytes
from fedglm.common.errors import FedglmError, bad_settings
from fedglm.common.identifiers import COORDINATOR, check_name
from fedglm.common.service.credentials import Identity, Role, identity_in, key_pem
from fedglm.common.service.membership import Invitation
from fedglm.coordinator.storage.authority import Authority
from fedglm.coordinator.storage.settings import CoordinatorSettings
from fedglm.coordinator.storage.sqlite_file import transaction

MemberRole = Literal["site", "analyst"]
_ASK = "Ask the coordinator's operator for a new invitation."


class Member(NamedTuple):
    fingerprint: str
    name: str
    role: MemberRole
    expires: float
    revoked: bool
    connected: bool


class Members:
    def __init__(
        self, database: sqlite3.Connection, authority: Authority, settings: CoordinatorSettings
    ) -> None:
        self._database = database
        self._authority = authority
        self._settings = settings

    def everyone(self) -> list[Member]:
        return self._select("ORDER BY role DESC, name, revoked")

    def revoked_names(self) -> set[str]:
        rows = self._database.execute("SELECT name FROM members GROUP BY name HAVING min(revoked)")
        return {name for (name,) in rows}

    def invited(self) -> list[tuple[str, str, float]]:
        """The name, role and expiry of each invitation that can still be used."""
        return self._database.execute(
            "SELECT name, role, expires FROM invitations WHERE used_by IS NULL AND expires > ?",
            [time.time()],
        ).fetchall()

    def admit(self, caller: Identity, *roles: Role) -> Member:
        """Connections outlive expiry and revocation, so every call and open stream asks here.

        Expiry is that of the key's latest certificate, so a renewal breaks no connection.
        """
        if caller.role not in roles:
            raise FedglmError(
                "unauthorised", f"A certificate with the role '{caller.role}' cannot do this."
            )
        member = self._with_key(caller.fingerprint)
        if member is None or (member.name, member.role) != (caller.name, caller.role):
            raise FedglmError("unauthorised", f"'{caller.name}' is not a member. {_ASK}")
        if member.revoked:
            raise FedglmError("unauthorised", f"The key of '{caller.name}' was revoked. {_ASK}")
        if member.expires < time.time():
            raise FedglmError("unauthorised", f"The certificate of '{caller.name}' expired. {_ASK}")
        return member

    def invite(self, name: str, role: MemberRole, days: float) -> Invitation:
        """Any earlier invitation for the name stops working."""
        check_name(name, "member")
        if name.casefold() == COORDINATOR or "," in name:
            raise bad_settings("A member's name cannot be 'coordinator' or hold a comma.")
        one_time = self._authority.issue("invitation", name, days)
        with transaction(self._database):
            for member in self.everyone():
                self._check_free(name, role, member)
            self._withdraw_invitations(name)
            self._database.execute(
                "INSERT INTO invitations VALUES (?, ?, ?, ?, NULL)",
                [one_time.identity.fingerprint, name, role, one_time.identity.expires],
            )
        return Invitation(
            name=name,
            role=role,
            coordinator=self._settings.address,
            authority=one_time.authority.decode(),
            certificate=one_time.certificate.decode(),
            key=key_pem(one_time.key).decode(),
        )

    def enrol(self, invitation: Identity, key: EllipticCurvePublicKey) -> bytes:
        """Spend an invitation on `key`. The same key may ask again, if the answer was lost."""
        applicant = fingerprint(public_bytes(key))
        with transaction(self._database):
            row = self._database.execute(
                "SELECT name, role, used_by FROM invitations WHERE fingerprint = ? AND expires > ?",
                [invitation.fingerprint, time.time()],
            ).fetchone()
            if row is None:
                raise FedglmError("unauthorised", f"The invitation is no longer valid. {_ASK}")
            name, role, used_by = row
            if used_by not in (None, applicant):
                raise FedglmError(
                    "unauthorised",
                    "The invitation has been used already. If that was not you, have the "
                    f"coordinator's operator revoke '{name}' and invite you again.",
                )
            known = self._with_key(applicant)
            if known and (known.revoked or known.name != name):
                raise FedglmError(
                    "unauthorised", "This key cannot be used again. Join with --new-key."
                )
            self._database.execute(
                "UPDATE invitations SET used_by = ? WHERE fingerprint = ?",
                [applicant, invitation.fingerprint],
            )
            self._database.execute(
                "UPDATE members SET revoked = 1 WHERE name = ? AND fingerprint != ?",
                [name, applicant],
            )
            return self._certify(key, role, name)

    def certify(self, key: EllipticCurvePublicKey, role: MemberRole, name: str) -> bytes:
        """Make `key` a member's, or extend its membership."""
        with transaction(self._database):
            return self._certify(key, role, name)

    def _certify(self, key: EllipticCurvePublicKey, role: MemberRole, name: str) -> bytes:
        certificate = self._authority.certify(key, role, name, self._settings.certificate_days)
        identity = identity_in(certificate)
        self._database.execute(
            "INSERT INTO members (fingerprint, name, role, expires) VALUES (?, ?, ?, ?) "
            "ON CONFLICT (fingerprint) DO UPDATE SET expires = excluded.expires",
            [identity.fingerprint, name, role, identity.expires],
        )
        return certificate

    def revoke(self, name: str) -> None:
        with transaction(self._database):
            changed = self._database.execute(
                "UPDATE members SET revoked = 1 WHERE name = ? AND NOT revoked", [name]
            ).rowcount
            if not changed + self._withdraw_invitations(name):
                raise FedglmError(
                    "not_found", f"{name!r} is neither a member nor invited. See `fedglm members`."
                )
            self._database.execute("DELETE FROM offers WHERE site = ?", [name])

    def note_connected(self, names: list[str]) -> None:
        """For the operator's commands, which run in another process."""
        marks = ", ".join("?" * len(names))
        self._database.execute(
            f"UPDATE members SET connected = NOT connected WHERE connected != (name IN ({marks}))",
            names,
        )

    @staticmethod
    def _check_free(name: str, role: MemberRole, member: Member) -> None:
        if member.name.casefold() != name.casefold():
            return
        if (member.name, member.role) != (name, role):
            raise bad_settings(f"The name is taken by the {member.role} '{member.name}'.")
        if not member.revoked and member.expires > time.time():
            raise bad_settings(
                f"'{name}' is a member already. To replace its key, run `fedglm revoke` first."
            )

    def _withdraw_invitations(self, name: str) -> int:
        return self._database.execute("DELETE FROM invitations WHERE name = ?", [name]).rowcount

    def _with_key(self, key: str) -> Member | None:
        return next(iter(self._select("WHERE fingerprint = ?", key)), None)

    def _select(self, clause: str, *values: str) -> list[Member]:
        rows = self._database.execute(f"SELECT * FROM members {clause}", values)
        return [Member(*row) for row in rows]
