-- The bytes of one artifact version. They never change, and forks share them.
CREATE TABLE tk_blobs (
    id {serial},
    -- Both are '' once it is garbage, so that waiting to be swept tells nothing about anyone.
    app {id} NOT NULL,
    user_id {id} NOT NULL,
    -- While it is being written: the session that it is for, or 0.
    session BIGINT NOT NULL,
    -- Its random key in the blob store. NULL if the bytes are in tk_blob_chunks.
    key {id},
    -- NULL once stored. Otherwise when it may be swept: its writer's lease, or 0 for garbage.
    due_at BIGINT
);
CREATE INDEX tk_blobs_unsettled ON tk_blobs (due_at) WHERE due_at IS NOT NULL;

CREATE TABLE tk_blob_chunks (
    -- blob * 2^32 + number, from 0
    id {integer_key},
    data {blob} NOT NULL
);

-- One row for each version.
CREATE TABLE tk_artifacts (
    app {id} NOT NULL,
    user_id {id} NOT NULL,
    -- 0 for an artifact of a user or an app.
    session BIGINT NOT NULL,
    name {id} NOT NULL,
    version BIGINT NOT NULL,
    blob BIGINT NOT NULL,
    -- The session's revision when it was saved. A fork at or after that position gets it.
    position BIGINT NOT NULL,
    mime_type {id} NOT NULL,
    size BIGINT NOT NULL,
    sha256 {id} NOT NULL,
    created_at BIGINT NOT NULL,
    metadata {blob} NOT NULL,
    PRIMARY KEY (app, user_id, session, name, version)
);
CREATE INDEX tk_artifacts_by_blob ON tk_artifacts (blob);
