"""The studies that sites have offered. They are stored, so a job can wait for an absent site."""

import sqlite3
from collections import Counter, defaultdict

from fedglm.common.errors import FedglmError
from fedglm.common.identifiers import is_name
from fedglm.common.limits import MOST_SITES, MOST_STUDIES
from fedglm.coordinator.storage.sqlite_file import transaction
from fedglm.protos.analyst_pb2 import StudyStatus
from fedglm.protos.site_pb2 import Offer, StudyOffer


class Studies:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def record(self, site: str, offer: Offer) -> None:
        if len(offer.studies) > MOST_STUDIES:
            raise FedglmError("too_large", f"A site may share at most {MOST_STUDIES} studies.")
        if not all(_is_sound(study, site) for study in offer.studies):
            raise FedglmError("protocol", "An offered study is malformed.")
        offered = {study.name: study.SerializeToString() for study in offer.studies}
        stored = self._database.execute("SELECT study, offer FROM offers WHERE site = ?", [site])
        if dict(stored) != offered:
            with transaction(self._database):
                self._database.execute("DELETE FROM offers WHERE site = ?", [site])
                self._database.executemany(
                    "INSERT INTO offers VALUES (?, ?, ?)",
                    [(name, site, study) for name, study in offered.items()],
                )

    def shared_with(self, analyst: str) -> list[StudyStatus]:
        names = self._database.execute("SELECT DISTINCT study FROM offers ORDER BY study")
        return [study for (name,) in names.fetchall() for study in self.named(name, analyst)]

    def offered(self) -> list[tuple[StudyStatus, list[str]]]:
        """Every study that a site offers, with the analysts whom all who offer it admit."""
        return [(_status(group), _admitted(group)) for group in _grouped(self._offers())]

    def named(self, name: str, analyst: str) -> list[StudyStatus]:
        """Every agreed study of that name, or failing that the one that most sites support."""
        offers = self._offers("WHERE study = ?", name)
        supporting = [(site, offer) for site, offer in offers if analyst in offer.analysts]
        studies = [_status(group) for group in _grouped(supporting)]
        studies.sort(key=lambda study: len(study.unapproved) - len(study.sites))
        return [study for study in studies if not study.unapproved] or studies[:1]

    def _offers(self, clause: str = "", *values: str) -> list[tuple[str, StudyOffer]]:
        rows = self._database.execute(f"SELECT site, offer FROM offers {clause}", values)
        return [(site, StudyOffer.FromString(stored)) for site, stored in rows]


def _grouped(offers: list[tuple[str, StudyOffer]]) -> list[dict[str, StudyOffer]]:
    """Offers with the same name, partition and sites are of one study. Each group is by site."""
    groups: dict[tuple[str, ...], dict[str, StudyOffer]] = defaultdict(dict)
    for site, offer in offers:
        groups[offer.name, offer.partition, *sorted(offer.sites)][site] = offer
    return [groups[key] for key in sorted(groups)]


def _status(offers: dict[str, StudyOffer]) -> StudyStatus:
    first = next(iter(offers.values()))
    digest = Counter(offers[site].digest for site in sorted(offers)).most_common(1)[0][0]
    return StudyStatus(
        name=first.name,
        partition=first.partition,
        sites=sorted(first.sites),
        unapproved=sorted({*first.sites} - offers.keys()),
        digest=digest,
        definition=max(
            (each.definition for each in offers.values() if each.digest == digest), key=len
        ),
        differing=sorted(site for site, each in offers.items() if each.digest != digest),
    )


def _admitted(offers: dict[str, StudyOffer]) -> list[str]:
    return sorted(set.intersection(*(set(offer.analysts) for offer in offers.values())))


def _is_sound(study: StudyOffer, site: str) -> bool:
    return (
        site in study.sites
        and len(set(study.sites)) == len(study.sites) <= MOST_SITES
        and study.partition in ("horizontal", "vertical")
        and all(map(is_name, [study.name, *study.sites, *study.analysts]))
    )
