"""The routes, in one FastAPI router for each kind of data.

A plain `def` runs on FastAPI's pool of 40 threads, so one that waits for a run is `async def`.
"""
