"""The consortium's certificate authority."""

import ipaddress
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedglm.common.crypto.signing import PrivateKey, new_key
from fedglm.common.errors import bad_settings
from fedglm.common.files import read_bytes, write_private
from fedglm.common.service.credentials import (
    AUTHORITY_FILE,
    BACKDATING,
    Credentials,
    Role,
    identity_uri,
    key_pem,
    load_key,
    site_host_name,
)

AUTHORITY_KEY_FILE = "authority.key"
_AUTHORITY_DAYS = 30 * 365


@dataclass(frozen=True)
class Authority:
    key: PrivateKey
    certificate: x509.Certificate

    @classmethod
    def create(cls, directory: Path) -> Self:
        key, subject = new_key(), _subject(f"fedglm authority {secrets.token_hex(8)}")
        draft = _draft(subject, subject, key.public_key(), _AUTHORITY_DAYS, is_authority=True)
        authority = cls(key, draft.sign(key, hashes.SHA256()))
        write_private(directory / AUTHORITY_KEY_FILE, key_pem(key))
        write_private(directory / AUTHORITY_FILE, authority.pem)
        return authority

    @classmethod
    def load(cls, directory: Path) -> Self:
        path = directory / AUTHORITY_FILE
        try:
            certificate = x509.load_pem_x509_certificate(read_bytes(path))
        except ValueError:
            raise bad_settings(f"{path} is damaged. Restore it.") from None
        return cls(load_key(directory / AUTHORITY_KEY_FILE), certificate)

    @property
    def pem(self) -> bytes:
        return self.certificate.public_bytes(Encoding.PEM)

    def certify(
        self,
        key: EllipticCurvePublicKey,
        role: Role,
        name: str,
        days: float,
        hosts: Sequence[str] = (),
    ) -> bytes:
        """Only the coordinator has `hosts`. A site serves under a name that no address can be."""
        hosts = [site_host_name(name)] if role == "site" else hosts
        names = [x509.UniformResourceIdentifier(identity_uri(role, name)), *map(_host, hosts)]
        uses = [ExtendedKeyUsageOID.CLIENT_AUTH]
        if hosts:
            uses.append(ExtendedKeyUsageOID.SERVER_AUTH)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        return (
            _draft(_subject(f"fedglm {role}"), self.certificate.subject, key, days)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
            .add_extension(issuer, critical=False)
            .sign(self.key, hashes.SHA256())
            .public_bytes(Encoding.PEM)
        )

    def issue(self, role: Role, name: str, days: float, hosts: Sequence[str] = ()) -> Credentials:
        """A new key with its certificate."""
        key = new_key()
        return Credentials(key, self.certify(key.public_key(), role, name, days, hosts), self.pem)


def _draft(
    subject: x509.Name,
    issuer: x509.Name,
    key: EllipticCurvePublicKey,
    days: float,
    is_authority: bool = False,
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(seconds=BACKDATING))
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(is_authority, 0 if is_authority else None), True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def _subject(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
