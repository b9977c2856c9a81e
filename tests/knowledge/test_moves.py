import shutil

import pytest

from threadkeep import ConflictError
from threadkeep.agent.config import AgentFile

OLD = {"refunds.md": "Refunds take ten days.", "hours/shop.md": "We open at nine."}
NEW = {**OLD, "refunds.md": "Refunds take five days."}


def folder(root, contents):
    for name, text in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def texts(store):
    return sorted(store.knowledge.get(document.id).text for document in store.knowledge.list())


@pytest.mark.parametrize("old_stays", [True, False])
def test_a_folder_from_another_place_updates_its_documents(store, tmp_path, old_stays):
    first = folder(tmp_path / "here/docs", OLD)
    store.knowledge.add(first)
    if not old_stays:
        shutil.rmtree(first)
    second = folder(tmp_path / "there/app/docs", NEW)
    report = store.knowledge.add(second)
    assert (report.added, report.updated, report.unchanged) == (0, 1, 1)
    assert [hit.text for hit in store.knowledge.search("refunds")] == [NEW["refunds.md"]]
    [hit] = store.knowledge.search("open")
    assert (hit.version, hit.source_uri) == (1, (second / "hours/shop.md").as_uri())
    for part in (second, second / "hours", second / "refunds.md"):
        report = store.knowledge.add(part)
        assert (report.added, report.updated, report.warnings) == (0, 0, [])


@pytest.mark.parametrize("place", ["releases/{}/docs", "deploy-{}/docs", "builds/a{}f"])
@pytest.mark.parametrize("added", ["", "a.md"])
def test_a_new_release_is_known_by_its_path_whatever_it_says(store, tmp_path, place, added):
    for number, text in enumerate(["Refunds take ten days.", "Nothing comes back."]):
        store.knowledge.add(folder(tmp_path / place.format(number), {"a.md": text}) / added)
    assert texts(store) == ["Nothing comes back."]


@pytest.mark.parametrize("slots", [True, False])
def test_blue_and_green_are_one_folder_only_if_they_say_much_the_same(store, tmp_path, slots):
    green = NEW if slots else {"refunds.md": "Ask the green team's manager."}
    for colour, contents in (("blue", OLD), ("green", green)):
        store.knowledge.add(folder(tmp_path / colour, contents), sync=True)
    assert texts(store) == sorted([*green.values(), *(() if slots else OLD.values())])


@pytest.mark.parametrize("added", ["docs", "docs/refunds.md"])
def test_a_relative_path_is_the_same_in_another_checkout(store, tmp_path, monkeypatch, added):
    for place, contents in (("a", OLD), ("b", NEW)):
        monkeypatch.chdir(
            folder(tmp_path / place / "docs", {"refunds.md": contents["refunds.md"]}).parent
        )
        store.knowledge.add(added)
    assert texts(store) == [NEW["refunds.md"]]


@pytest.mark.parametrize("relative", [True, False])
def test_different_folders_of_one_name_stay_apart(store, tmp_path, monkeypatch, relative):
    pages = {"hr": "Holidays are 25 days.", "it": "Laptops last three years."}
    for team, text in [*pages.items()] * 2:
        monkeypatch.chdir(folder(tmp_path / team / "docs", {"index.md": text}).parent)
        store.knowledge.add("docs" if relative else tmp_path / team / "docs", sync=True)
    assert texts(store) == list(pages.values())


def test_two_folders_of_one_project_stay_apart_and_each_follows_its_own(store, tmp_path):
    for home, days in (("a", "ten"), ("b", "five")):
        for shop in ("north", "south"):
            pages = {**OLD, "refunds.md": f"Refunds in the {shop} take {days} days."}
            folder(tmp_path / home / shop / "docs", pages)
        for shop in ("north", "south"):
            store.knowledge.add(tmp_path / home / shop / "docs", project=tmp_path / home, sync=True)
    found = {hit.document_id.split("/")[-3]: hit.text for hit in store.knowledge.search("refunds")}
    assert found == {shop: f"Refunds in the {shop} take five days." for shop in ("north", "south")}


def test_a_folder_that_has_gone_is_not_merged_into_one_that_stood_beside_it(store, tmp_path):
    for shop in ("north", "south"):
        store.knowledge.add(folder(tmp_path / shop / "docs", {"a.md": f"Shop hours: {shop} 9-5"}))
    shutil.rmtree(tmp_path / "north")
    assert store.knowledge.add(tmp_path / "south/docs").removed == 0
    assert len(store.knowledge.list()) == 2


def test_files_from_one_template_stay_apart_though_the_first_has_gone(store, tmp_path):
    for number in (1, 2):
        upload = folder(tmp_path / f"tmp{number}", {"invoice.txt": f"Invoice total due: {number}"})
        store.knowledge.add(upload / "invoice.txt")
        shutil.rmtree(upload)
    assert len(store.knowledge.list()) == 2


def test_copies_that_an_older_version_made_are_merged(store, tmp_path):
    for number in (1, 2):
        docs = folder(tmp_path / f"releases/{number}/docs", OLD)
        store.knowledge.add(docs, id=str(docs))
    report = store.knowledge.add(folder(tmp_path / "releases/3/docs", NEW))
    assert (report.added, report.removed, texts(store)) == (0, 2, sorted(NEW.values()))


@pytest.fixture
def start(tmp_path, db_url):
    """Deploys the project to a new place, and starts it."""
    projects = []

    def start(contents):
        home = folder(tmp_path / f"copy{len(projects)}/docs", contents).parent
        (home / "agent.toml").write_text(
            'documents = "docs"\nembedder = "none"\n[agents.a]\nmodel = "extractive"'
        )
        projects.append(project := AgentFile(home / "agent.toml").open(str(db_url)))
        project.sync_documents()
        return project.store

    yield start
    for project in projects:
        project.store.close()


@pytest.mark.parametrize("remove", ["delete", "erase"])
def test_a_projects_document_stays_gone_until_its_file_changes(start, remove):
    knowledge = start(OLD).knowledge
    getattr(knowledge, remove)(knowledge.search("refunds")[0].document_id)
    assert texts(start(OLD)) == texts(start(OLD)) == ["We open at nine."]
    assert texts(start(NEW)) == sorted(NEW.values())


def test_an_upload_corrects_a_projects_document_until_its_file_changes(start):
    receipt = start(OLD).knowledge.add_bytes(b"Refunds take two days.", filename="refunds.md")
    assert (receipt.status, receipt.version) == ("updated", 2)
    assert texts(start(OLD)) == ["Refunds take two days.", "We open at nine."]
    assert texts(start(NEW)) == sorted(NEW.values())


def test_an_upload_that_could_correct_two_documents_says_so(start):
    knowledge = start({"a/faq.md": "One", "b/faq.md": "Two"}).knowledge
    with pytest.raises(ConflictError, match="a/faq.md.*b/faq.md"):
        knowledge.add_bytes(b"Three", filename="faq.md")
    assert knowledge.add_bytes(b"Three", filename="b/faq.md").status == "updated"


def test_a_folder_that_is_added_by_hand_brings_back_what_was_deleted(store, tmp_path):
    store.knowledge.add(docs := folder(tmp_path / "docs", OLD), project=tmp_path)
    store.knowledge.delete(str(docs / "refunds.md"))
    assert store.knowledge.add(docs).added == 1
    assert store.knowledge.add(docs, project=tmp_path).unchanged == 2


@pytest.mark.parametrize("place", ["out/2027-01-0{}/docs", "docs-v{}"])
@pytest.mark.parametrize("at_home", [True, False])
def test_a_folder_is_never_doubled_in_silence(store, tmp_path, monkeypatch, place, at_home):
    if at_home:
        monkeypatch.chdir(tmp_path)
    store.knowledge.add(first := folder(tmp_path / place.format(1), OLD))
    report = store.knowledge.add(second := folder(tmp_path / place.format(2), NEW), sync=True)
    [warning] = report.warnings
    assert str(first) in warning and ("kept beside" in warning) == bool(report.added)
    assert not store.knowledge.add(second, sync=True).warnings


@pytest.mark.parametrize("kept", [{}, {"hours.md": "We open at nine."}])
def test_a_rewritten_folder_from_elsewhere_is_not_doubled_in_silence(store, tmp_path, kept):
    before = {"refunds.md": "Refunds take ten days.", "post.md": "Parcels go by rail."}
    after = {"refunds.md": "Sales are final.", "post.md": "Collect it from the shop."}
    store.knowledge.add(first := folder(tmp_path / "srv/app/docs", kept | before))
    second = folder(tmp_path / "home/ci/checkout/docs", kept | after)
    [warning] = store.knowledge.add(second, sync=True).warnings
    assert str(first) in warning and "kept beside" in warning


@pytest.mark.parametrize("added", ["current/docs", "current/docs/refunds.md"])
def test_a_link_that_is_pointed_at_a_new_copy_is_the_same_folder(
    store, tmp_path, monkeypatch, added
):
    monkeypatch.chdir(tmp_path)
    for name, contents in (("spring", OLD), ("summer", NEW)):
        folder(tmp_path / name / "docs", contents)
        (tmp_path / "current").unlink(missing_ok=True)
        (tmp_path / "current").symlink_to(name)
        store.knowledge.add(added)
    assert [hit.text for hit in store.knowledge.search("refunds")] == [NEW["refunds.md"]]


@pytest.mark.parametrize(
    "places", [("out/2026-03-01", "out/2026-03-08"), ("app-3fa91c2", "app-b07e4d1")]
)
def test_a_copy_named_by_date_or_commit_is_the_same_folder(store, tmp_path, monkeypatch, places):
    monkeypatch.chdir(tmp_path)
    for place, contents in zip(places, (OLD, NEW), strict=True):
        store.knowledge.add(folder(tmp_path / place / "docs", contents))
    assert texts(store) == sorted(NEW.values())


@pytest.mark.parametrize("places", [("docs-v1", "docs-v2"), ("app/docs", "app-2.1/docs")])
def test_the_next_version_of_a_folder_replaces_it(store, tmp_path, monkeypatch, places):
    monkeypatch.chdir(tmp_path)
    for place, contents in zip(places, (OLD, NEW), strict=True):
        store.knowledge.add(folder(tmp_path / place, contents))
    assert texts(store) == sorted(NEW.values())


@pytest.mark.parametrize(
    ("places", "project"),
    [(("docs-v1", "docs-v2"), "."), (("shop-1", "shop-2"), None), (("api/v1", "api/v2"), None)],
)
def test_numbered_folders_may_stand_side_by_side(store, tmp_path, monkeypatch, places, project):
    monkeypatch.chdir(tmp_path)
    for place, contents in zip(places, (OLD, NEW), strict=True):
        store.knowledge.add(folder(tmp_path / place, contents), project=project)
    assert len(texts(store)) == 4


def test_each_days_reports_stay_apart(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for day in (1, 2):
        report = {"sales.md": f"The shop sold {day}00 teapots and some cups."}
        store.knowledge.add(folder(tmp_path / f"reports/2026-03-0{day}", report))
    assert len(texts(store)) == 2
