import re
from pathlib import Path

import threadkeep
from threadkeep.db.backup import tables

SOURCE = Path(threadkeep.__file__).parent
# These work on the database as a whole: its migrations, its views, and moving or checking it.
TRANSFER = ["catalogue", "copies", "doctor", "export", "restore"]
WHOLE = ["db", *(f"store/transfer/{name}.py" for name in TRANSFER)]


def test_each_table_is_named_by_one_package_alone():
    packages = {table: set() for table in tables()}
    for file in SOURCE.rglob("*.py"):
        if not any(file.is_relative_to(SOURCE / part) for part in WHOLE):
            # A name in backticks is a docstring's.
            for table in packages.keys() & re.findall(r"(?<!`)\btk_\w+", file.read_text("utf-8")):
                packages[table].add(file.relative_to(SOURCE).parts[0])
    assert packages["tk_sessions"] >= {"sessions"}
    shared = {table: names for table, names in packages.items() if len(names) > 1}
    assert not shared, "Move the statement to the table's package, or join to one of db/views.py."
