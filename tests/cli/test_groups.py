from pathlib import Path

from tests.support.cli import as_json, threadkeep


def test_a_group_is_filled_searched_exported_and_erased(default_db):
    Path("bands.md").write_text("Salary bands")
    threadkeep("groups add hr ada --may-write")
    threadkeep("""memory add 'Salary review in March' -g hr --metadata '{"year": 2026}'""")
    threadkeep("""docs add bands.md --group hr --metadata '{"for": ["eu"]}'""")
    assert as_json("groups list") == as_json("groups list -u ada") == ["hr"]
    assert as_json("groups members hr")[0]["may_write"]
    assert "group hr" in threadkeep("memory search salary -u ada").stdout
    assert as_json("memory search salary -u ada --where", '{"year": {"$lt": 2026}}') == []
    assert as_json("docs search salary -u ada --where", '{"for": {"$contains": "eu"}}')
    assert "JSON object" in threadkeep("docs search salary --where year=1", code=2).output
    threadkeep("memory list -u ada -g hr", code=2)
    assert as_json("tokens create -u bob --group hr")["groups"] == ["hr"]
    threadkeep("export hr.zip -g hr")
    threadkeep("groups remove hr ada")
    threadkeep("groups remove hr ada", code=3)
    threadkeep("groups erase hr --yes")
    assert as_json("groups list") == []
    threadkeep("import hr.zip")
    assert len(as_json("memory search salary -u ada")) == 1
