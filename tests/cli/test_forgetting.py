from tests.support.cli import as_json, threadkeep
from threadkeep import Message


def test_what_was_forgotten_is_listed_undone_and_forgotten_for_good(default_db, store):
    ada = store.user("ada")
    ada.session("s").append(Message("user", "I keep bees"), Message("user", "Forget I keep bees"))
    assert "user" in threadkeep("memory forgettings -u ada").output
    threadkeep("memory unforget -u ada", as_json("memory forgettings -u ada")[0]["id"])
    threadkeep("memory unforget -u ada nothing", code=3)
    ref = next(hit.ref for hit in ada.memory.search("bees") if hit.position == 1)
    assert "still in: s." in threadkeep("memory forget -u ada --yes", ref).output
    assert not ada.memory.search("bees")
