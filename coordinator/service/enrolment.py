"""Enrolment and renewal."""

import logging
import time

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_der_public_key

from fedglm.common.crypto.signing import fingerprint, public_bytes, verify
from fedglm.common.errors import FedglmError
from fedglm.common.service.transport import Context, caller, refusals
from fedglm.common.service.versions import PROTOCOL
from fedglm.coordinator.storage.members import Members
from fedglm.protos import enrolment_pb2 as wire
from fedglm.protos.enrolment_pb2_grpc import EnrolmentServicer
from fedglm.protos.job_pb2 import Signed

log = logging.getLogger(__name__)


class EnrolmentService(EnrolmentServicer):
    def __init__(self, members: Members) -> None:
        self._members = members

    async def Enrol(self, request: Signed, context: Context) -> wire.Certificate:
        async with refusals(context):
            invitation, key = caller(context), _public_key(request.public_key)
            pin = fingerprint(public_bytes(key))
            verify(request, wire.Application, invitation.name, {invitation.name: pin})
            certificate = self._members.enrol(invitation, key)
            log.info("Enrolled %s with key %s", invitation.name, pin)
            return wire.Certificate(pem=certificate)

    async def Renew(self, request: wire.RenewRequest, context: Context) -> wire.Certificate:
        async with refusals(context):
            member = self._members.admit(caller(context), "site", "analyst")
            (presented,) = context.auth_context()["x509_pem_cert"]
            key = x509.load_pem_x509_certificate(presented).public_key()
            assert isinstance(key, ec.EllipticCurvePublicKey)  # `caller` has checked
            log.info("Renewing the certificate of %s", member.name)
            return wire.Certificate(pem=self._members.certify(key, member.role, member.name))

    async def Greet(self, request: wire.GreetRequest, context: Context) -> wire.Greeting:
        async with refusals(context):
            self._members.admit(caller(context), "site", "analyst")
            return wire.Greeting(time=time.time(), protocol=PROTOCOL)

    async def LookUp(self, request: wire.Names, context: Context) -> wire.Members:
        async with refusals(context):
            self._members.admit(caller(context), "site")
            names = set(request.names)
            found = wire.Members()
            for each in self._members.everyone():
                if each.name in names and not each.revoked:
                    found.members.add(name=each.name, role=each.role, fingerprint=each.fingerprint)
            return found


def _public_key(der: bytes) -> ec.EllipticCurvePublicKey:
    try:
        key = load_der_public_key(der)
        if isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1):
            return key
    except (ValueError, UnsupportedAlgorithm):
        pass
    raise FedglmError("protocol", "A member's key must be on the curve P-256.")
