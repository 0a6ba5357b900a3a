"""A member's key and certificates, and what a certificate says about its holder."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Literal, Self
from urllib.parse import quote, unquote

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fedglm.common.crypto.signing import PrivateKey, fingerprint, public_bytes, sha256
from fedglm.common.errors import FedglmError, bad_settings
from fedglm.common.files import read_bytes, write_private

Role = Literal["coordinator", "site", "analyst", "invitation"]

KEY_FILE = "member.key"
CERTIFICATE_FILE = "member.pem"
AUTHORITY_FILE = "authority.pem"
BACKDATING = 3600  # seconds, so that a slow clock accepts a new certificate
_CERTIFICATE_FAULTS = (
    x509.DuplicateExtension,
    x509.ExtensionNotFound,
    x509.InvalidVersion,
    x509.UnsupportedGeneralNameType,
)


@dataclass(frozen=True)
class Identity:
    role: str
    name: str
    fingerprint: str
    issued: float
    expires: float

    @property
    def renewal_time(self) -> float:
        return self.issued + (self.expires - self.issued) / 3


@dataclass(frozen=True)
class Credentials:
    key: PrivateKey
    certificate: bytes  # PEM
    authority: bytes  # PEM; the only certificate that is trusted

    @property
    def identity(self) -> Identity:
        return identity_in(self.certificate)

    @classmethod
    def load(cls, directory: Path, role: Role | None = None) -> Self:
        credentials = cls(
            load_key(directory / KEY_FILE),
            read_bytes(directory / CERTIFICATE_FILE),
            read_bytes(directory / AUTHORITY_FILE),
        )
        identity = credentials.identity
        if identity.fingerprint != key_fingerprint(credentials.key):
            raise bad_settings(
                f"{KEY_FILE} and {CERTIFICATE_FILE} in {directory} do not belong together. "
                "Restore both from one backup, or join again."
            )
        if role is not None and identity.role != role:
            raise FedglmError(
                "unauthorised",
                f"{directory} belongs to the {identity.role} '{identity.name}', and this needs "
                f"the role '{role}'. Give the right directory with --dir.",
            )
        return credentials

    def save(self, directory: Path) -> None:
        write_private(directory / KEY_FILE, key_pem(self.key))
        write_private(directory / AUTHORITY_FILE, self.authority)
        write_private(directory / CERTIFICATE_FILE, self.certificate)

    def renewed(self, directory: Path, certificate: bytes) -> Self:
        """Store a later certificate for the same member and key."""
        old, new = self.identity, identity_in(certificate)
        if (new.role, new.name, new.fingerprint) != (old.role, old.name, old.fingerprint):
            raise FedglmError("protocol", "The renewed certificate is another member's.")
        write_private(directory / CERTIFICATE_FILE, certificate)
        return replace(self, certificate=certificate)

    def check_unexpired(self) -> None:
        """TLS would report only a closed socket."""
        if self.identity.expires < time.time():
            raise FedglmError(
                "unauthorised",
                f"The {self.identity.role} certificate of '{self.identity.name}' expired on "
                f"{format_time(self.identity.expires)}. Ask the coordinator's operator for a new "
                "invitation and run `fedglm join` with it, which keeps any key that you have.",
            )


def identity_uri(role: Role, name: str) -> str:
    """Held as an alternative name, since a common name stops at 64 bytes."""
    return f"fedglm:v1/{role}/{quote(name, safe='')}"


def site_host_name(name: str) -> str:
    """What a site's certificate answers to when a neighbour dials it, whatever its address."""
    return f"{sha256(name.encode()).hex()[:40]}.site.fedglm.invalid"


@lru_cache(1024)
def identity_in(pem: bytes) -> Identity:
    with suppress(ValueError, UnsupportedAlgorithm, *_CERTIFICATE_FAULTS):
        certificate = x509.load_pem_x509_certificate(pem)
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
        (uri,) = names.value.get_values_for_type(x509.UniformResourceIdentifier)
        scheme, role, name = uri.split("/")
        key = certificate.public_key()
        if scheme == "fedglm:v1" and isinstance(key, ec.EllipticCurvePublicKey):
            return Identity(
                role,
                unquote(name),
                fingerprint(public_bytes(key)),
                certificate.not_valid_before_utc.timestamp() + BACKDATING,
                certificate.not_valid_after_utc.timestamp(),
            )
    raise FedglmError("unauthorised", "The certificate is damaged, or from a newer fedglm.")


def key_fingerprint(key: PrivateKey) -> str:
    return fingerprint(public_bytes(key.public_key()))


def key_pem(key: PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def parse_key(pem: bytes, path: Path) -> PrivateKey:
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        key = serialization.load_pem_private_key(pem, None)
        if isinstance(key, PrivateKey):
            return key
    raise bad_settings(f"The key in {path} is damaged.")


def load_key(path: Path) -> PrivateKey:
    return parse_key(read_bytes(path), path)


def format_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds))
