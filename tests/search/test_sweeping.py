import gc

from threadkeep.search.shard import Shard


def shards_alive():
    gc.collect()
    return sum(type(thing) is Shard for thing in gc.get_objects())


def test_a_sweep_keeps_no_evicted_collection_alive(store, monkeypatch):
    memory, db, cache = store.user("ada").memory, store._resources.db, store._resources.index.cache
    memory.add("Deploys from eu-west-1")
    assert memory.search("deploys")
    before, during, read = shards_alive(), [], db.read

    def evict_then_read():
        cache.close()
        during.append(shards_alive())
        return read()

    monkeypatch.setattr(db, "read", evict_then_read)
    cache.sweep()
    assert during[0] < before
