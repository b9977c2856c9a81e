from contextlib import closing

from threadkeep import Store
from threadkeep.db.migrate import migrate
from threadkeep.db.postgres import Postgres


def test_the_pgvector_tables_of_version_1_go_when_the_store_opens(postgres_url):
    tables = ["tk_mirror_7", "tk_mirror_7_terms"]
    with closing(Postgres(postgres_url)) as db:
        migrate(db, True, 1)
        with db.write() as tx:
            tx.many(
                "INSERT INTO tk_mirrors (id, collection, space, pgvector, centre) "
                "VALUES (?, ?, 1, ?, ?)",
                [(7, 1, 1, b""), (8, 2, 0, b"")],
            )
            tx.run("INSERT INTO tk_blocks VALUES (8, 0, 'id', ?)", (b"",))
            for table in tables:
                tx.run(f"CREATE TABLE {table} (item BIGINT PRIMARY KEY)")
        Store(postgres_url, embedder=None).close()
        with db.read() as tx:
            assert not any(tx.one("{table_exists}", (table,)) for table in tables)
            assert not tx.one("SELECT 1 FROM tk_mirrors UNION ALL SELECT 1 FROM tk_blocks")
