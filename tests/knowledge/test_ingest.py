import os
from pathlib import Path

import pytest

from tests.support.documents import pdf, scan
from threadkeep import DocumentError, Embedder, EmbedderError, InvalidInputError, ThreadkeepError
from threadkeep.knowledge import files, ingest


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "docs"
    write(root, {"a/notes.md": "# Alpha\nAbout pools.", "b/notes.md": "# Beta\nAbout queues."})
    return root


@pytest.fixture
def embedded():
    return []


@pytest.fixture
def embedder(embedded):
    def embed(text):
        embedded.append(text)
        return [1.0, len(text) % 7]

    return embed


def write(root, contents):
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)


def counts(report):
    return report.added, report.updated, report.unchanged, report.removed


def causes(report):
    return {Path(failure.path).name: failure.cause for failure in report.failed}


def test_every_spelling_of_a_folder_names_the_same_documents(store, folder, monkeypatch):
    assert counts(store.knowledge.add(folder)) == (2, 0, 0, 0)
    (folder.parent / "link").symlink_to(folder)
    monkeypatch.chdir(folder / "a")
    for spelling in ("..", "../../docs/", f"{folder}/b/..", folder.parent / "link"):
        assert counts(store.knowledge.add(spelling)) == (0, 0, 2, 0)
    for part in (".", "notes.md"):
        assert counts(store.knowledge.add(part)) == (0, 0, 1, 0)


def test_a_folders_logo_is_skipped_and_reported_but_a_broken_document_fails(store, tmp_path):
    files = {"logo.png": scan(""), "logo.svg": "<svg/>", "Intro.MP4": "x", "old.doc": "x"}
    write(tmp_path / "site", files | {"a.md": "Hello"})
    report = store.knowledge.add(tmp_path / "site")
    assert {Path(file.path).name for file in report.skipped} == files.keys() - {"old.doc"}
    assert causes(report) == {"old.doc": "unsupported"} and report.added == 1
    assert "1 failed, 3 skipped" in str(report) and "logo.png" in str(report)


def test_files_of_one_name_never_overwrite_each_other(store, folder, monkeypatch):
    for name in "ab":
        monkeypatch.chdir(folder / name)
        store.knowledge.add("notes.md")
    assert [d.title for d in store.knowledge.list()] == ["Alpha", "Beta"]


def test_a_folder_with_an_id_can_move(store, folder):
    store.knowledge.add(folder, id="manual")
    moved = folder.rename(folder.parent / "elsewhere")
    (moved / "b/notes.md").unlink()
    store.knowledge.add(moved, id="manual", sync=True)
    [document] = store.knowledge.list()
    assert document.id == "manual/a/notes.md"
    assert document.source_uri == (moved / "a/notes.md").as_uri()


def test_paths_that_cannot_be_ids_are_still_told_apart_and_synced(store, tmp_path):
    deep = "/".join(["d" * 200] * 4)
    names = [f"{deep}/1.txt", f"{deep}/2.txt", os.fsdecode(b"\xe9.txt"), os.fsdecode(b"\xe8.txt")]
    write(tmp_path / "docs", dict.fromkeys(names, "Text"))
    assert counts(store.knowledge.add(tmp_path / "docs", sync=True)) == (4, 0, 0, 0)
    (tmp_path / "docs" / names[0]).unlink()
    assert counts(store.knowledge.add(tmp_path / "docs", sync=True)) == (0, 0, 3, 1)


def test_an_unchanged_folder_is_not_read_again(store, folder, monkeypatch):
    monkeypatch.setattr(files, "_SETTLED_NANOSECONDS", 0)
    store.knowledge.add(folder)
    monkeypatch.setattr(files, "file_draft", None)
    assert counts(store.knowledge.add(folder)) == (0, 0, 2, 0)


def test_an_edit_that_keeps_size_and_time_is_noticed(store, folder):
    path = folder / "a/notes.md"
    store.knowledge.add(folder)
    before = path.stat()
    path.write_text("# Alpha\nAbout tools.")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert counts(store.knowledge.add(folder)) == (0, 1, 1, 0)


def test_an_emptied_file_no_longer_gives_its_old_text(store, folder):
    store.knowledge.add(folder)
    write(folder, {"a/notes.md": ""})
    assert "no text" in store.knowledge.add(folder).warnings[0]
    assert store.knowledge.search("pools") == []


def test_sync_removes_only_what_has_left_that_folder(store, folder):
    write(folder.parent, {"docs2/c.md": "Neighbour", "docs/d.pdf": pdf(["Text"])})
    store.knowledge.add(folder.parent / "docs2")
    store.knowledge.add(folder)
    store.knowledge.add(folder, namespace="other")
    store.knowledge.add_text("Not a file", id=f"{folder}/typed.md")
    (folder / "a/notes.md").unlink()
    write(folder, {"d.pdf": b"half written"})
    assert counts(store.knowledge.add(folder)) == (0, 0, 1, 0)
    assert counts(store.knowledge.add(folder, sync=True)) == (0, 0, 1, 1)
    assert len(store.knowledge.list()) == 7
    assert store.knowledge.search("pools", namespace="default") == []


def test_bad_files_are_listed_and_the_rest_goes_in(store, folder):
    write(folder, {"scan.pdf": pdf([]), "bad.docx": b"no", "a.doc": b"", "OK.TXT": "Fine"})
    os.mkfifo(folder / "pipe.txt")
    with (folder / "huge.txt").open("wb") as huge:
        huge.truncate(2**32)
    report = store.knowledge.add(folder)
    assert report.added == 3
    assert causes(report) == {
        "scan.pdf": "no_text_layer",
        "bad.docx": "corrupt",
        "a.doc": "unsupported",
        "pipe.txt": "unsupported",
        "huge.txt": "too_large",
    }
    with pytest.raises(DocumentError, match="scan.pdf.*no text layer"):
        store.knowledge.add(folder / "scan.pdf")
    with pytest.raises(DocumentError, match="nowhere.*No such file"):
        store.knowledge.add(folder / "nowhere")
    with pytest.raises(InvalidInputError, match="is a folder"):
        store.knowledge.add(folder, command_id="c")


def test_a_walk_skips_hidden_files_and_follows_no_link_out(store, folder):
    write(folder.parent, {"out/secret.txt": "Secret"})
    write(folder, {".env.txt": "Secret", ".git/a.txt": "Secret", "..data/mounted.txt": "Mounted"})
    links = {
        "file.txt": "../out/secret.txt",
        "dir": "../out",
        "loop": ".",
        "self.md": "self.md",
        "copy.md": "a/notes.md",
        "mounted.txt": "..data/mounted.txt",
    }
    for name, target in links.items():
        (folder / name).symlink_to(target)
    report = store.knowledge.add(folder)
    assert causes(report) == {"file.txt": "outside", "dir": "outside", "self.md": "unreadable"}
    assert [Path(d.id).name for d in store.knowledge.list()] == [*["notes.md"] * 2, "mounted.txt"]


def test_an_interrupted_ingest_resumes(open_store, tmp_path, monkeypatch, embedder, embedded):
    monkeypatch.setattr(ingest, "_FILES_PER_BATCH", 4)
    write(tmp_path / "docs", {f"{number}.txt": f"Topic {number}" for number in range(10)})

    def interrupt(progress):
        if progress.stage == "reading" and progress.done == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        open_store(embedder=embedder).knowledge.add(tmp_path / "docs", progress=interrupt)
    seen = []
    report = open_store(embedder=embedder).knowledge.add(tmp_path / "docs", progress=seen.append)
    assert (counts(report), report.unembedded) == ((2, 0, 8, 0), 0)
    # The second store embeds one stored text again, to check that it has the same embedder.
    assert sum(text.startswith("Topic") for text in embedded) <= 11
    reading = [(progress.done, progress.total) for progress in seen if progress.stage == "reading"]
    assert reading == [(done, 10) for done in range(1, 11)]
    assert any(progress.stage == "embedding" for progress in seen)


def test_an_edit_embeds_only_the_chunks_that_changed(open_store, embedder, embedded):
    knowledge = open_store(embedder=embedder).knowledge
    text = "".join(f"## Part {number}\nBody {number}.\n" for number in range(20))
    knowledge.add_text(text, id="a")
    embedded.clear()
    knowledge.add_text(text.replace("Body 7.", "Changed."), id="a")
    assert [text for text in embedded if "Part" in text] == ["## Part 7\nChanged."]


def test_an_ingest_survives_a_model_that_cannot_be_fetched(open_store, folder):
    class Unfetched(Embedder):
        name = "unfetched"

        def embed_batch(self, *texts, query=False):
            raise EmbedderError("No network.")

        max_tokens = property(embed_batch)

    report = open_store(embedder=Unfetched()).knowledge.add(folder)
    assert (report.added, report.unembedded) == (2, 2)


def test_a_failed_embedding_does_not_undo_the_ingest(open_store, folder, embedder):
    def down(text):
        raise ConnectionError

    knowledge = open_store(embedder=down).knowledge
    report = knowledge.add(folder)
    assert (report.added, report.unembedded) == (2, 2)
    assert knowledge.search("queues")[0].title == "Beta"
    assert open_store(embedder=embedder).knowledge.add(folder).unembedded == 0


def test_a_callback_that_is_no_function_is_refused_before_any_work(store, tmp_path):
    (tmp_path / "note.txt").write_text("Hello")
    with pytest.raises(ThreadkeepError, match="`progress` .* must be a function"):
        store.knowledge.add(tmp_path / "note.txt", progress=True)
    with pytest.raises(ThreadkeepError, match="`reranker` .* must be a function"):
        store.knowledge.search("hello", reranker="bge")
    assert store.knowledge.list() == []
