"""Invitations, certificates, renewal and revocation."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import grpc
import pytest
from service.support import (
    COUNT,
    audited,
    closed_port,
    command,
    consortium,
    enrol,
    eventually,
    held,
    job,
    refused,
    release,
    run,
    status_of,
)

from fedglm.client import Client
from fedglm.common.crypto.signing import new_key, sign
from fedglm.common.files import parse_toml
from fedglm.common.service import membership
from fedglm.common.service.credentials import Credentials, parse_key, site_host_name
from fedglm.common.service.settings import load_settings
from fedglm.common.service.transport import channel_arguments, new_server
from fedglm.coordinator.storage.authority import Authority
from fedglm.coordinator.storage.state import State
from fedglm.protos.analyst_pb2 import ListRequest
from fedglm.protos.analyst_pb2_grpc import AnalystsStub
from fedglm.protos.enrolment_pb2 import Application, GreetRequest, RenewRequest
from fedglm.protos.enrolment_pb2_grpc import EnrolmentStub
from fedglm.protos.job_pb2 import Describe, Job
from fedglm.protos.site_pb2 import Offer, Report, StudyOffer
from fedglm.protos.site_pb2_grpc import SitesStub

CALLS = {
    "greet": lambda channel: EnrolmentStub(channel).Greet(GreetRequest()),
    "renew": lambda channel: EnrolmentStub(channel).Renew(RenewRequest()),
    "attend": lambda channel: list(SitesStub(channel).Attend(iter([Report(offer=Offer())]))),
    "compute": lambda channel: list(SitesStub(channel).Compute(iter([]))),
    "announce": lambda channel: SitesStub(channel).Announce(Offer()),
    "jobs": lambda channel: list(AnalystsStub(channel).ListJobs(ListRequest())),
}


def dial(running, credentials):
    return membership.dial(load_settings(running.analyst_dir), credentials)


def invite(running, file, name, *options):
    return command("invite", running.directory("coordinator"), name, "--out", file, *options)


def one_time_credentials(file):
    invitation = parse_toml(file.read_bytes(), membership.Invitation, file)
    key = parse_key(invitation.key.encode(), file)
    return Credentials(key, invitation.certificate.encode(), invitation.authority.encode())


def test_joining_makes_a_private_key_that_the_coordinator_lists(running, tmp_path, capsys):
    directory = enrol(running, tmp_path / "d", "Região Norte 2.0")
    identity = Credentials.load(directory, "site").identity
    assert identity.name == "Região Norte 2.0"
    assert identity.fingerprint in capsys.readouterr().out
    for path in (directory, *directory.iterdir(), tmp_path / "d.invitation"):
        assert not path.stat().st_mode & 0o077
    command("members", running.directory("coordinator"), "--json")
    listed = {row["name"]: row for row in json.loads(capsys.readouterr().out)["members"]}
    assert listed[identity.name]["fingerprint"] == identity.fingerprint


def test_an_invitation_works_once(running, tmp_path):
    first = enrol(running, tmp_path / "first", "once")
    with refused("unauthorised", "used already"):
        membership.join(tmp_path / "second", tmp_path / "first.invitation")
    before = Credentials.load(first).identity.fingerprint
    again = membership.join(first, tmp_path / "first.invitation")  # as after a lost answer
    assert again.identity.fingerprint == before


def test_of_those_who_race_with_one_invitation_one_joins(running, tmp_path):
    invite(running, tmp_path / "file", "raced")
    with ThreadPoolExecutor(4) as pool:
        joins = [pool.submit(membership.join, tmp_path / c, tmp_path / "file") for c in "abcd"]
    assert [each.exception() for each in joins].count(None) == 1


def test_an_invitation_ends_when_replaced_revoked_or_expired(running, tmp_path):
    invite(running, tmp_path / "replaced", "fickle")
    invite(running, tmp_path / "revoked", "fickle")
    assert command("revoke", running.directory("coordinator"), "fickle") == 0
    invite(running, tmp_path / "expired", "fickle", "--days", "1e-9")
    for name in ("replaced", "revoked", "expired"):
        with refused("unauthorised", "new invitation"):
            membership.join(tmp_path / "d", tmp_path / name)


@pytest.mark.parametrize("call", CALLS)
def test_an_invitation_is_good_for_enrolment_alone(running, tmp_path, call):
    invite(running, tmp_path / "file", "guest")
    credentials = one_time_credentials(tmp_path / "file")
    with refused("unauthorised", "role"), dial(running, credentials) as channel:
        CALLS[call](channel)


def test_a_member_cannot_enrol_another_key(running):
    site = Credentials.load(running.directory("north"))
    with refused("unauthorised"), dial(running, site) as channel:
        EnrolmentStub(channel).Enrol(sign(Application(name="north"), new_key()))


@pytest.mark.parametrize(
    ("party", "call"),
    [("analyst", "attend"), ("analyst", "compute"), ("analyst", "announce"), ("north", "jobs")],
)
def test_a_certificate_of_the_wrong_role_is_refused(running, party, call):
    credentials = Credentials.load(running.directory(party))
    with refused("unauthorised", "role"), dial(running, credentials) as channel:
        CALLS[call](channel)


def test_a_certificate_that_was_never_enrolled_is_refused(running):
    unknown = Authority.load(running.directory("coordinator")).issue("site", "north", 1)
    with refused("unauthorised", "not a member"), dial(running, unknown) as channel:
        CALLS["attend"](channel)


def test_tls_refuses_a_foreign_an_expired_or_no_certificate(running, tmp_path):
    ours = Authority.load(running.directory("coordinator"))
    analyst = Credentials.load(running.analyst_dir)
    key = analyst.key.public_key()

    def greet(tls):
        target, _, options = channel_arguments(running.address, analyst, "")
        with grpc.secure_channel(target, tls, options) as channel:
            return CALLS["greet"](channel)

    def presenting(certificate):
        return channel_arguments(running.address, replace(analyst, certificate=certificate), "")[1]

    assert greet(presenting(ours.certify(key, "analyst", "analyst", 1))).time
    for tls in (
        presenting(Authority.create(tmp_path).certify(key, "analyst", "analyst", 1)),
        presenting(ours.certify(key, "analyst", "analyst", -0.001)),
        grpc.ssl_channel_credentials(ours.pem),
    ):
        with pytest.raises(grpc.RpcError) as caught:
            greet(tls)
        assert caught.value.code() == grpc.StatusCode.UNAVAILABLE


def test_a_site_cannot_pass_for_the_coordinator(running):
    """Though its certificate is good for serving neighbours."""

    north, south = (Credentials.load(running.directory(name)) for name in ("north", "south"))

    async def codes(address):
        server = new_server(address, lambda: north)
        await server.start()
        found = []
        for host in (site_host_name("north"), site_host_name("south"), None):
            async with grpc.aio.secure_channel(*channel_arguments(address, south, "", host)) as to:
                found.append((await CALLS["greet"](to).code()).name)
        await server.stop(None)
        return found

    with closed_port() as port:
        found = asyncio.run(codes(f"127.0.0.1:{port}"))
    assert found == ["UNIMPLEMENTED", "UNAVAILABLE", "UNAVAILABLE"]


def test_expiry_ends_an_open_connection_and_a_new_invitation_keeps_the_key(running, tmp_path):
    directory = enrol(running, tmp_path / "d", "lapsed", "--analyst")
    before = Credentials.load(directory).identity.fingerprint
    with Client(directory) as client:
        assert client.jobs() == []
        with State(running.directory("coordinator")) as state:
            state.database.execute("UPDATE members SET expires = 1 WHERE name = 'lapsed'")
        with refused("unauthorised", "expired"):
            client.jobs()
        enrol(running, directory, "lapsed", "--analyst")
        assert client.jobs() == []
    assert Credentials.load(directory).identity.fingerprint == before


@pytest.mark.parametrize(
    "name", ["coordinator", "Coordinator", "north", "NORTH", "a,b", "../x", ""]
)
def test_reserved_taken_and_unsafe_names_are_refused(running, tmp_path, name):
    assert invite(running, tmp_path / "file", name) == 1
    assert not (tmp_path / "file").exists()


def test_no_command_overwrites_another_partys_files(running, tmp_path):
    coordinator = running.directory("coordinator")
    assert invite(running, coordinator / "authority.key", "careless") == 1
    assert invite(running, tmp_path / "file", "careless") == 0
    for directory in (coordinator, running.directory("north")):
        before = (directory / "authority.pem").stat().st_ino
        assert command("join", directory, tmp_path / "file") == 1
        assert command("init", directory, "--address", running.address) == 1
        assert (directory / "authority.pem").stat().st_ino == before


def test_malformed_calls_are_refused_and_the_service_goes_on(running, client, tmp_path):
    site = Credentials.load(enrol(running, tmp_path / "d", "garbled"))
    foreign = StudyOffer(name="study", sites=["north"], partition="horizontal")
    with refused("protocol"), dial(running, site) as channel:
        SitesStub(channel).Announce(Offer(studies=[foreign]))
    with refused("protocol"), dial(running, site) as channel:
        list(channel.stream_stream("/fedglm.v1.Sites/Attend")(iter([b"\xff\xff\xff"])))
    analyst = Credentials.load(running.analyst_dir)
    with dial(running, analyst) as channel, pytest.raises(grpc.RpcError, match="DecodeError"):
        channel.unary_unary("/fedglm.v1.Analysts/Submit")(b"\xff\xff\xff")
    assert run(client).n == COUNT


def test_revocation_ends_open_streams_and_a_new_key_needs_repinning(tmp_path):
    with consortium(["north", "south"]) as running, running.client() as client:
        coordinator, south = running.directory("coordinator"), running.directory("south")
        job_id = held(client)
        assert command("revoke", coordinator, "south") == 0
        with refused("unauthorised", "revoked", site="south"):
            client.wait(job_id)
        eventually(lambda: "was revoked" in running.log("south"))
        with refused("unauthorised", "revoked", site="south"):
            client.submit(job())

        invite(running, tmp_path / "file", "south")
        with refused("unauthorised", "--new-key"):
            membership.join(south, tmp_path / "file")
        new = membership.join(south, tmp_path / "file", replace_key=True).identity.fingerprint
        assert command("repin", south, "south", new) == 0
        with refused("policy", "pinned", site="north"):
            client.wait(client.submit(Job(study="study", describe=Describe())))
        assert command("repin", running.directory("north"), "south", "0" * 64) == 1
        assert command("repin", running.directory("north"), "south", new) == 0
        assert client.wait(client.submit(Job(study="study", describe=Describe()))).description.rows

        job_id = held(client)
        with refused("unauthorised", "revoked"):
            client.wait(job_id, lambda line: command("revoke", coordinator, "analyst"))
        assert audited(south, job_id)[-1]["reason"] == "unauthorised"


def test_a_revoked_keys_connection_gets_no_job_once_its_site_has_joined_again():
    with consortium(["north", "south"]) as running, running.client() as client:
        run(client)
        # The revocation and the new key arrive between two of the connection's own checks.
        with State(running.directory("coordinator")) as state:
            state.members.revoke("south")
            state.members.certify(new_key().public_key(), "site", "south")
        job_id = client.submit(job())
        eventually(lambda: status_of(client, job_id).progress == "Waiting for south to connect")
        assert status_of(client, job_id).attempts == 0
        eventually(lambda: "was revoked" in running.log("south"))


@pytest.mark.parametrize(
    ("agent", "theirs", "behind"),
    [("", 1, "'analyst'"), ("fedglm-protocol/99", 99, "the coordinator")],
)
def test_a_member_of_another_version_is_told_so(running, monkeypatch, agent, theirs, behind):
    monkeypatch.setattr("fedglm.common.service.transport.USER_AGENT", agent)
    with running.client() as client, refused("protocol", f"Upgrade fedglm at {behind}.") as caught:
        client.studies()
    assert f"'analyst' speaks protocol {theirs}," in caught.value.message


def test_an_analyst_learns_that_a_site_is_of_another_version(monkeypatch):
    with consortium(["north", "south"]) as running, running.client() as client:
        running.kill("south")
        job_id = client.submit(job())
        monkeypatch.setattr("fedglm.common.service.transport.USER_AGENT", "")
        south = Credentials.load(running.directory("south"))
        with refused("protocol", "Upgrade"), dial(running, south) as channel:
            list(SitesStub(channel).Attend(iter([])))
        eventually(lambda: "Upgrade fedglm at 'south'" in status_of(client, job_id).progress)


@pytest.mark.slow
def test_every_certificate_renews_itself_under_a_running_job():
    life = 15  # seconds; a party that a busy machine stalls for two thirds of it is locked out
    short = {"certificate_days": life / 86_400}
    with consortium(coordinator_settings=short) as running, running.client() as client:
        first = Credentials.load(running.directory("north")).identity
        job_id, started = held(client), time.time()
        eventually(lambda: client.jobs() and time.time() > started + life + 1)
        release(running, job_id)
        assert client.wait(job_id).fit.n == COUNT
        assert status_of(client, job_id).attempts == 1
        running.restart("north")  # new handshakes, after all the first certificates have expired
        with running.client() as fresh:
            assert run(fresh).n == COUNT
        latest = Credentials.load(running.directory("north")).identity
    assert latest.fingerprint == first.fingerprint
    assert latest.expires > first.expires
