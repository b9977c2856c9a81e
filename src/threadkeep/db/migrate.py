"""Brings a database's schema up to date, under a lock.

Each numbered folder in `migrations/` is one version. Its files run in name order, and commit
together with the record of that version.
"""

import re
from pathlib import Path

from threadkeep.db import usage_totals
from threadkeep.db.base import Database, Tx
from threadkeep.errors import NotFoundError, SchemaError

VERSION = 2
_FOLDER = Path(__file__).with_name("migrations")


def migrate(database: Database, create: bool, target: int = VERSION) -> None:
    with database.read() as tx:
        found = _stored_version(tx, database)
    if found == target:
        return
    if not found and not create:
        raise NotFoundError(f"{database.label} holds no Threadkeep data. Check the address.")
    with database.write() as tx:
        tx.lock("migrate")
        for version in range(_stored_version(tx, database) + 1, target + 1):
            if version == 2 and database.dialect == "postgres":
                _leave_pgvector(tx)
            for statement in statements(version):
                tx.run(statement)
            if version == 2:
                usage_totals.fill_from_version_1(tx)
            tx.run("INSERT INTO tk_schema (version, applied_at) VALUES (?, ?)", (version, tx.now))


def statements(version: int) -> list[str]:
    files = sorted((_FOLDER / f"{version:04}").glob("*.sql"))
    script = re.sub(r"--.*", "", "\n".join(file.read_text("utf-8") for file in files))
    return [statement for statement in script.split(";") if statement.strip()]


def _leave_pgvector(tx: Tx) -> None:
    """Drop version 1's two tables for each large collection, which erasure no longer reaches."""
    # Blocks take their place. A search reads hundreds of parts, which is quicker from whole rows.
    tx.run("ALTER TABLE tk_blocks SET (toast_tuple_target = 8160)")
    for (mirror,) in tx.all("SELECT id FROM tk_mirrors WHERE pgvector = 1"):
        tx.run(f"DROP TABLE IF EXISTS tk_mirror_{mirror}, tk_mirror_{mirror}_terms")


def _stored_version(tx: Tx, database: Database) -> int:
    if not tx.one("{table_exists}", ("tk_schema",)):
        return 0
    version: int = tx.value("SELECT max(version) FROM tk_schema") or 0
    if version > VERSION:
        raise SchemaError(
            f"{database.label} has schema version {version}, and this Threadkeep knows only up "
            f"to {VERSION}. Upgrade Threadkeep to open it."
        )
    return version
