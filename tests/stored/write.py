"""Writes this schema version's folder: `python -m tests.stored.write`.

Run it when the version is new. A folder that a release has written is never written again.
"""

import tempfile
from pathlib import Path

from tests.support import sample
from threadkeep import Message, Store
from threadkeep.db.migrate import VERSION

WORD = "Quillwort"


def main():
    folder = Path(__file__).with_name(f"{VERSION:04}")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "store.db")
        with Store(path, embedder="hashing") as store:
            ada = store.user("ada")
            sample.fill(ada, WORD)
            store.state["motto"] = WORD
            store.memory.add("The office closes at five")
            store.knowledge.add_text("Refunds take nine days.", id="policy")
            store.session("lobby").append(Message("user", "Hello", at=sample.THEN))
            team = store.group("team")
            team.add("ada")
            team.memory.add("The standup is at nine")
            team.knowledge.add_text("Releases ship on Tuesdays.", id="calendar")
            team.export(folder / "group.zip")
            ada.export(folder / "user.zip")
            ada.session("chat").save(folder / "session.json")
            store.backup(folder / "store.sqlite")
    print(f"Wrote {folder}")


if __name__ == "__main__":
    main()
