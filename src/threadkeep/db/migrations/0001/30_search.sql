-- The embedder that an app's vectors came from. A reindex builds a second space, then switches.
CREATE TABLE tk_spaces (
    id {serial},
    app {id} NOT NULL,
    active INTEGER NOT NULL,
    model {id} NOT NULL,
    -- 0 if the name does not identify the model, as with a function.
    identified INTEGER NOT NULL,
    dimensions INTEGER NOT NULL,
    UNIQUE (app, active)
);

-- One searchable set of items. Every writer of its items or vectors locks this row first, so
-- revisions commit in order, and a cache can ask for "everything after the last one I saw".
CREATE TABLE tk_collections (
    id {serial},
    app {id} NOT NULL,
    user_id {id} NOT NULL,
    name {id} NOT NULL,
    revision BIGINT NOT NULL DEFAULT 0,
    vector_revision BIGINT NOT NULL DEFAULT 0,
    -- Goes up when items are erased.
    epoch BIGINT NOT NULL DEFAULT 0,
    -- Of the items that are not hidden: their number, their words, and their terms and tags.
    size BIGINT NOT NULL DEFAULT 0,
    length BIGINT NOT NULL DEFAULT 0,
    postings BIGINT NOT NULL DEFAULT 0,
    -- Every item up to the revision `filled` has its vector in the space `filled_space`.
    filled BIGINT NOT NULL DEFAULT 0,
    filled_space BIGINT NOT NULL DEFAULT 0,
    UNIQUE (app, user_id, name)
);

-- What the items of one session or one version of a document have in common.
CREATE TABLE tk_groups (
    collection BIGINT NOT NULL,
    key {id} NOT NULL,
    body {blob} NOT NULL,
    PRIMARY KEY (collection, key)
);

-- search/rows.py defines the blobs.
CREATE TABLE tk_items (
    id {serial},
    collection BIGINT NOT NULL,
    key {id} NOT NULL,
    -- The collection's revision when the item last changed. No two items share one.
    revision BIGINT NOT NULL,
    hidden INTEGER NOT NULL,
    group_key {id},
    position BIGINT NOT NULL,
    -- A turn's text and metadata stay in this row of tk_entries.
    entry BIGINT,
    -- Of the text to embed, so that equal texts share the work. NULL if it gets no vector.
    digest BIGINT,
    fields {blob} NOT NULL,
    terms {blob} NOT NULL,
    tags {blob} NOT NULL,
    body {blob} NOT NULL
);
CREATE UNIQUE INDEX tk_items_by_key ON tk_items (collection, key);
CREATE INDEX tk_items_by_revision ON tk_items (collection, revision);
CREATE INDEX tk_items_by_group ON tk_items (collection, group_key, position);
CREATE INDEX tk_items_by_entry ON tk_items (collection, entry) WHERE entry IS NOT NULL;
CREATE INDEX tk_items_by_digest ON tk_items (collection, digest);

CREATE TABLE tk_vectors (
    item BIGINT NOT NULL,
    space BIGINT NOT NULL,
    collection BIGINT NOT NULL,
    -- The collection's vector_revision when it was stored.
    revision BIGINT NOT NULL,
    vector {blob} NOT NULL,
    PRIMARY KEY (item, space)
);
CREATE INDEX tk_vectors_by_revision ON tk_vectors (collection, space, revision);

-- A copy of a collection too large for the cache, in a form that is quick to search. It can
-- always be made again. With pgvector it has tables of its own (db/vectors.py), else tk_blocks.
CREATE TABLE tk_mirrors (
    id {serial},
    collection BIGINT NOT NULL UNIQUE,
    space BIGINT NOT NULL,
    pgvector INTEGER NOT NULL,
    -- With pgvector: how far the copy goes, and whether its indexes have been built.
    revision BIGINT NOT NULL DEFAULT 0,
    indexed INTEGER NOT NULL DEFAULT 0,
    -- The mean vector, which is taken away before a vector is reduced to bits.
    centre {blob} NOT NULL
);

-- The items of a fixed range of revisions, by column. A change to any of them deletes the block.
CREATE TABLE tk_blocks (
    mirror BIGINT NOT NULL,
    number BIGINT NOT NULL,
    part {id} NOT NULL,
    data {blob} NOT NULL,
    PRIMARY KEY (mirror, number, part)
);
CREATE INDEX tk_blocks_present ON tk_blocks (mirror, number) WHERE part = 'id';
