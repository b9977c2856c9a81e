import json
import subprocess
import urllib.error
import urllib.request
import uuid

import obstore
import pytest
from obstore.store import S3Store

from tests.artifacts.test_artifacts import MEGABYTE, assert_nothing_stored, count
from tests.support.programs import free_port, from_conda, skip_or_fail, wait_until
from threadkeep import ConfigError, ConflictError, StorageError, StorageUnavailableError

KEYS = {"access_key_id": "tester", "secret_access_key": "not-a-secret"}


class DictStore(dict):
    """Someone's own blob store."""

    down = False

    def put(self, key, chunks):
        self[key] = b"".join(chunks)

    def get(self, key):
        return [self[key]]

    def delete(self, key):
        if self.down:
            raise StorageUnavailableError("down")
        self.pop(key, None)


def s3(endpoint, retries=0, **options):
    return S3Store(
        "bucket",
        endpoint=endpoint,
        region="us-east-1",
        client_options={"allow_http": True},
        retry_config={"max_retries": retries},
        **{**KEYS, **options},
    )


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    weed = from_conda("seaweedfs", "weed", "seaweedfs") or skip_or_fail("SeaweedFS")
    folder = tmp_path_factory.mktemp("seaweedfs")
    keys = {"accessKey": KEYS["access_key_id"], "secretKey": KEYS["secret_access_key"]}
    identity = {"name": "tester", "credentials": [keys], "actions": ["Admin", "Read", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {name: free_port() for name in ("master", "volume", "filer", "s3")}
    command = [weed, "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=16"]
    command += [
        "-s3",
        f"-s3.config={folder}/s3.json",
        "-s3.ip.bind=127.0.0.1",
        "-s3.port.iceberg=0",
    ]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += ["-master.raftHashicorp", "-master.electionTimeout=1s"]
    for name, port in ports.items():
        command += [f"-{name}.port={port}", f"-{name}.port.grpc={free_port()}"]
    url = f"http://127.0.0.1:{ports['s3']}"

    def ready():
        assert server.poll() is None, (folder / "log").read_text()
        try:
            bucket = f"http://127.0.0.1:{ports['filer']}/buckets/bucket/"
            urllib.request.urlopen(urllib.request.Request(bucket, method="POST"), timeout=5).close()
        except urllib.error.HTTPError:
            pass  # An earlier try made it.
        except OSError:
            return False
        try:
            return s3(url).put("ready", b"yes")
        except (obstore.exceptions.BaseError, OSError):
            return False

    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        wait_until(ready, 90)
        yield url
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def bucket(endpoint):
    """It retries, as clients do by default: a SeaweedFS that has just started may answer 500."""
    return s3(endpoint, retries=5, prefix=uuid.uuid4().hex)


def objects(bucket):
    return bucket.list().collect()


def test_bytes_stream_to_s3_and_back_and_leave_with_their_user(open_store, bucket):
    store = open_store(blobs=bucket)
    session = store.user("ada").session("s")
    session.artifacts.save("big", (MEGABYTE for _ in range(20)))
    session.artifacts.save("small", b"hello")
    session.artifacts.save("empty", b"")
    fork = session.fork()
    session.delete()
    assert count(store, "tk_blob_chunks") == 0
    assert sorted(item["size"] for item in objects(bucket)) == [0, 5, 20 * 2**20]
    pieces = list(fork.artifacts.stream("big"))
    assert (b"".join(pieces), max(map(len, pieces))) == (MEGABYTE * 20, 8 * 2**20)
    assert [fork.artifacts.load(name).data for name in ("small", "empty")] == [b"hello", b""]
    store.user("ada").erase()
    assert objects(bucket) == []
    assert_nothing_stored(store)


def test_a_url_takes_its_settings_from_the_environment(open_store, endpoint, monkeypatch):
    settings = {**KEYS, "endpoint": endpoint, "region": "us-east-1", "allow_http": "true"}
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name.upper()}", value)
    prefix = uuid.uuid4().hex
    store = open_store(blobs=f"s3://bucket/{prefix}")
    store.artifacts.save("a", b"hello")
    assert store.artifacts.load("a").data == b"hello"
    assert len(objects(s3(endpoint, prefix=prefix))) == 1


def test_a_failed_upload_to_s3_raises_its_own_error_and_leaves_nothing(open_store, bucket):
    def source():
        yield MEGABYTE * 18
        raise ZeroDivisionError

    store = open_store(blobs=bucket)
    with pytest.raises(ZeroDivisionError):
        store.artifacts.save("a", source())
    assert objects(bucket) == []
    assert_nothing_stored(store)


def test_wrong_credentials_and_lost_objects_are_explained(open_store, endpoint, bucket):
    with pytest.raises(StorageUnavailableError, match="credentials"):
        open_store(blobs=s3(endpoint, secret_access_key="wrong")).artifacts.save("a", b"x")
    store = open_store(blobs=bucket)
    assert store.artifacts.save("a", b"x").version == 1
    bucket.delete(objects(bucket)[0]["path"])
    with pytest.raises(StorageError, match="lacks an object"):
        store.artifacts.load("a")
    assert not store.doctor(deep=True).ok


def test_a_deletion_that_cannot_reach_the_blob_store_is_finished_by_a_repeat(open_store):
    blobs = DictStore()
    ada = open_store(blobs=blobs).user("ada")
    ada.artifacts.save("a", b"secret")
    with pytest.raises(ConfigError, match="blobs="):
        open_store().user("ada").artifacts.load("a")
    with pytest.raises(ConfigError, match="still in a blob store"):
        open_store().user("ada").erase()
    blobs.down = True
    with pytest.raises(StorageUnavailableError):
        ada.erase()
    assert (ada.artifacts.list(), len(blobs)) == ([], 1)
    blobs.down = False
    ada.erase()
    assert blobs == {}


def test_an_object_that_arrives_after_its_users_erasure_is_removed(open_store):
    class Slow(DictStore):
        def put(self, key, chunks):
            ada.erase()
            super().put(key, chunks)

    blobs = Slow()
    ada = open_store(blobs=blobs).user("ada")
    with pytest.raises(ConflictError):
        ada.artifacts.save("a", b"secret")
    assert blobs == {}
    assert_nothing_stored(ada.store)


def test_artifacts_from_before_the_blob_store_still_load(open_store):
    open_store().artifacts.save("a", b"old")
    store = open_store(blobs=DictStore())
    store.artifacts.save("a", b"new")
    assert [store.artifacts.load("a", v).data for v in (1, 2)] == [b"old", b"new"]


@pytest.mark.parametrize("blobs", ["a/folder", "ftp://127.0.0.1/x", 5, {}])
def test_anything_else_is_refused(open_store, blobs):
    with pytest.raises(ConfigError, match="`blobs` must be"):
        open_store(blobs=blobs)
