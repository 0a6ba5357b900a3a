"""Commands of the coordinator's operator, and `join`."""

import argparse

from fedglm.cli.output import show
from fedglm.common.errors import bad_settings
from fedglm.common.files import write_private
from fedglm.common.service import membership
from fedglm.coordinator.storage.members import MemberRole
from fedglm.coordinator.storage.settings import CoordinatorSettings, default_listen
from fedglm.coordinator.storage.state import State
from fedglm.display.text import Grid, printable
from fedglm.operations import coordinating


def init(args: argparse.Namespace) -> None:
    settings = CoordinatorSettings(
        address=args.address, listen=args.listen or default_listen(args.address)
    )
    with State.create(args.dir, settings):
        print(f"Made a consortium in {args.dir}. Members will dial {args.address}.")
        print("Next: start `fedglm coordinator`, and `fedglm invite` each site and analyst.")


def invite(args: argparse.Namespace) -> None:
    if args.out.exists() and not args.out.read_bytes().startswith(coordinating.INVITATION_HEADING):
        raise bad_settings(f"{args.out} is not an invitation. Choose another name.")
    role: MemberRole = "analyst" if args.analyst else "site"
    write_private(args.out, coordinating.invite(args.dir, args.name, role, args.days))
    print(f"Wrote {args.out} for the {role} '{args.name}'.")
    print(f"Send it privately. It works once with `fedglm join`, within {args.days:g} days.")


def join(args: argparse.Namespace) -> None:
    identity = membership.join(args.dir, args.file, args.proxy, args.new_key).identity
    print(printable(f"Joined as the {identity.role} '{identity.name}'. Your key's fingerprint:"))
    print(f"  {identity.fingerprint}")
    print("Give it to each site's operator directly, not through the coordinator.")


def members(args: argparse.Namespace) -> None:
    rows, header = coordinating.members(args.dir), coordinating.MemberInfo._fields
    table = Grid(header, rows, len(header)) if rows else "Nobody has been invited yet."
    show(args, {"members": [row._asdict() for row in rows]}, table)


def revoke(args: argparse.Namespace) -> None:
    coordinating.revoke(args.dir, args.name)
    print(f"Revoked '{args.name}'. Its open streams and jobs end within seconds.")
    print("`fedglm peer` does not ask the coordinator: tell the sites that have pinned this key.")


def backup(args: argparse.Namespace) -> None:
    with State(args.dir) as state:
        state.back_up(args.out)
    print(f"Copied to {args.out}. It holds the authority's key and every result: keep it private.")
    print("To restore, run `fedglm coordinator` from it, and repeat any later `fedglm revoke`.")
