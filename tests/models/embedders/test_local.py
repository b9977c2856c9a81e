"""The local embedder with the real default model, and the choice of an embedder."""

import json
import os
import subprocess
import sys
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from threadkeep import Store
from threadkeep.errors import ConfigError, EmbedderError, EmbedderMismatchError
from threadkeep.models.embedders import model_files
from threadkeep.models.embedders.base import Embedder
from threadkeep.models.embedders.choice import resolve_embedder
from threadkeep.models.embedders.local import LocalEmbedder


@pytest.fixture
def folder(tmp_path):
    """Makes a model folder of that name from the default model, with further JSON files."""
    recipe = model_files.find_recipe(model_files.DEFAULT, None, None, None, None)

    def make(name, files=()):
        (place := tmp_path / name).mkdir()
        (place / "model.onnx").symlink_to(recipe.weights)
        (place / "tokenizer.json").symlink_to(recipe.tokenizer)
        for file, content in dict(files).items():
            (place / file).parent.mkdir(exist_ok=True)
            (place / file).write_text(json.dumps(content))
        return place

    return make


def run_with_hub(code, hub, tmp_path):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")} | {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HOME": str(tmp_path / "home"),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "TQDM_POSITION": "-1",  # Draws the bar although this is no terminal.
    }
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)


def test_the_default_model_knows_meanings():
    dog, puppy, tax = LocalEmbedder().embed(
        ["I walk my dog", "The puppy needs exercise", "Tax is due"]
    )
    assert dog @ puppy > dog @ tax + 0.2


def test_a_vector_does_not_depend_on_its_batch():
    texts = ["short", "a much longer text " * 200, "", "\0 中文", *map(str, range(12))]
    together = LocalEmbedder().embed(texts)
    assert all(
        (LocalEmbedder().embed([t])[0] == v).all() for t, v in zip(texts, together, strict=True)
    )


def test_max_tokens_is_exactly_what_is_read():
    embedder = LocalEmbedder()
    almost = "cat " * (embedder.max_tokens - 1)
    assert embedder.count_tokens(almost * 3) == 3 * (embedder.max_tokens - 1)
    a, b, c = embedder.embed([almost + "dog", almost + "tax", almost + "dog tax"])
    assert (a != b).any() and (a == c).all()


def test_pooling_and_prefixes_follow_the_models_files_or_family(folder):
    plain = LocalEmbedder()
    prompts = {"config_sentence_transformers.json": {"prompts": {"query": "query: "}}}
    for place in (folder("prompted", prompts), folder("e5-small-v2")):
        asked = resolve_embedder(place).embed(["a fox"], query=True)
        assert (asked == plain.embed(["query: a fox"])).all()
    assert (resolve_embedder(str(place)).embed(["a fox"]) == plain.embed(["passage: a fox"])).all()
    first = folder("first", {"1_Pooling/config.json": {"pooling_mode_cls_token": True}})
    pooled = resolve_embedder(first).embed(["a fox"])
    assert (pooled == LocalEmbedder(pooling="cls").embed(["a fox"])).all()
    assert (pooled != plain.embed(["a fox"])).any()


def test_a_folder_is_judged_by_its_vectors(folder, sqlite_url):
    with Store(sqlite_url) as store:
        store.memory.add("The pool times out after thirty seconds")
        assert store.memory.search("connection limit", mode="vector")
    with Store(sqlite_url, embedder=folder("copy")) as store:
        assert store.memory.search("connection limit", mode="vector")
    other = LocalEmbedder(folder("other"), pooling="cls")
    with Store(sqlite_url, embedder=other) as store, pytest.raises(EmbedderMismatchError):
        store.memory.search("pool")


def test_a_hub_model_downloads_once_with_a_progress_bar(folder, tmp_path):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            file = place / self.path.partition("/resolve/")[2].partition("/")[2]
            self.content = file.read_bytes() if file.is_file() else b""
            self.send_response(200 if self.content else 404)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", f'"{zlib.crc32(self.content)}"')
            self.send_header("Content-Length", str(len(self.content)))
            if not self.content:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.content)

    def embed():
        code = (
            "from threadkeep import LocalEmbedder\n"
            "print(LocalEmbedder('some/model').embed(['a fox'])[0].tolist())"
        )
        done = run_with_hub(code, hub, tmp_path)
        assert done.returncode == 0, done.stderr.decode()
        return json.loads(done.stdout), done.stderr

    asked, place = [], folder("hub", {"1_Pooling/config.json": {"pooling_mode_cls_token": True}})
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        vector, shown = embed()
        asked.clear()
        again = embed()
        hub.shutdown()
    assert b"100%" in shown
    assert vector == LocalEmbedder(pooling="cls").embed(["a fox"])[0].tolist()
    assert (again[0], asked) == (vector, [])


def test_a_failed_download_leaves_keywords_and_is_not_repeated_at_once(monkeypatch):
    def fail(*arguments):
        tries.append(arguments)
        raise OSError("no route")

    tries = []
    monkeypatch.setattr(model_files, "_download", fail)
    with Store(":memory:", embedder="nobody/nothing") as store:
        store.memory.add("a red fox")
        for query in ("fox", "red"):
            hits = store.memory.search(query)
            assert len(hits) == 1 and "Cannot download" in hits.degraded
    assert len(tries) == 1


@pytest.mark.parametrize("status", [401, 403, 404])
def test_a_model_that_the_hub_lacks_is_an_error_and_not_a_search_by_keywords(status, tmp_path):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

    code = (
        "from threadkeep import Store\n"
        "memory = Store(':memory:', embedder='nobody/nothing').memory\n"
        "memory.add('a red fox')\n"
        "memory.search('fox')"
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        done = run_with_hub(code, hub, tmp_path)
        hub.shutdown()
    assert b"ConfigError: There is no folder nobody/nothing" in done.stderr


def test_loading_a_model_leaves_no_telemetry_behind(folder, tmp_path):
    (home := tmp_path / "home").mkdir()
    code = f"from threadkeep import LocalEmbedder as E; E({str(folder('m'))!r}).embed(['a fox'])"
    environment = {"HOME": str(home), "PYTHONPATH": os.environ["PYTHONPATH"]}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    assert [*home.rglob("*")] == []


def test_a_bad_model_folder_is_named(folder, tmp_path):
    with pytest.raises(ConfigError, match="tokenizer.json"):
        LocalEmbedder(tmp_path).load()
    (broken := folder("broken") / "model.onnx").unlink()
    broken.write_text("not a model")
    with pytest.raises(ConfigError, match="Cannot load"):
        LocalEmbedder(broken.parent).load()


@pytest.mark.parametrize("argument", ["", "minilm", "/no/such/folder", 5, ["local"]])
def test_an_unknown_embedder_is_refused_at_once(argument):
    with pytest.raises(ConfigError, match="as an embedder|`embedder` of Store"):
        Store(":memory:", embedder=argument)


def test_a_function_may_be_async():
    async def embed(text):
        return [3, 4]

    assert np.allclose(resolve_embedder(embed).embed(["a"]), [[0.6, 0.8]])


@pytest.mark.parametrize("answer", [None, [], "ab", [[1.0]], [float("inf")], {"a": 1}])
def test_a_bad_vector_is_an_embedder_error(answer):
    with pytest.raises(EmbedderError, match="bad answer"):
        resolve_embedder(lambda text: answer).embed(["a"])


def test_batches_respect_count_and_tokens_and_keep_order():
    class Limited(Embedder):
        name, batch_size, batch_tokens = "limited", 3, 10

        def count_tokens(self, text):
            return int(text)

        def embed_batch(self, texts, *, query):
            sent.append([*map(int, texts)])
            return [[1, int(text)] for text in texts]

    sent = []
    Limited().embed([str(n) for n in (1, 1, 1, 1, 9, 20, 5, 5)])
    assert sent == [[1, 1, 1], [1, 9], [20], [5, 5]]
