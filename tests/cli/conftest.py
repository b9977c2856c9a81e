import logging
import sys

import pytest


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(logging.getLogger("threadkeep"), "handlers", [])


@pytest.fixture
def default_db(db_url, monkeypatch):
    monkeypatch.setenv("THREADKEEP_DB", db_url)
    monkeypatch.setenv("THREADKEEP_EMBEDDER", "none")
