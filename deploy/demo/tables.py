"""Writes each site's own part of the generated patients into /sites/NAME/STUDY.csv.

Each site also gets the same definition, as study.toml.
"""

from pathlib import Path

from fedglm.local import example

PEERS = ["peer1", "peer2", "peer3", "peer4"]

patients = example.patients()
by_rows, by_columns = example.by_rows(patients), example.by_columns(patients)
for site, columns in zip(by_rows, by_columns.values(), strict=True):
    by_rows[site].write_csv(f"/sites/{site}/patients.csv")
    columns.write_csv(f"/sites/{site}/linked.csv")
for first, peer in enumerate(PEERS):
    patients.drop("id").gather_every(len(PEERS), first).write_csv(f"/sites/{peer}/patients.csv")
for site in [*by_rows, *PEERS]:
    Path(f"/sites/{site}/study.toml").write_text(example.DEFINITION)
print(f"Split {len(patients):,} generated patients between the sites.")
