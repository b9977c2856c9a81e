-- A document, under the id that its owner knows it by. Its chunks are items of the search index.
CREATE TABLE tk_documents (
    app {id} NOT NULL,
    user_id {id} NOT NULL,
    -- The namespace and the id can be too long together for an index row, so this is their hash.
    key {id} NOT NULL,
    namespace {id} NOT NULL,
    name {id} NOT NULL,
    -- Random, and part of each chunk's reference. An id that is erased and used again gets a new
    -- one, so that an old citation never resolves to other text.
    uid {id} NOT NULL,
    version BIGINT NOT NULL,
    -- Three copies from that version, so that a folder is checked against this table alone.
    digest {id} NOT NULL,
    chunks BIGINT NOT NULL,
    expires_at BIGINT,
    -- The hash of its text and of all that is stored with it. If it is the same, nothing changes.
    content {id} NOT NULL,
    -- A deleted document is no longer listed or searched. Its versions stay for old citations.
    deleted INTEGER NOT NULL DEFAULT 0,
    -- The hash of the bytes and options last given. If they come again, they are not even parsed.
    fingerprint {id} NOT NULL,
    -- For a file: the same of its size and times, so that it is not even read. Otherwise NULL.
    stamp {id},
    PRIMARY KEY (app, user_id, key)
);
-- Partial, so that a planner with no statistics cannot prefer it for a look-up by key.
CREATE INDEX tk_documents_by_name ON tk_documents (app, user_id, name, key) WHERE deleted = 0;

CREATE TABLE tk_document_versions (
    app {id} NOT NULL,
    user_id {id} NOT NULL,
    uid {id} NOT NULL,
    version BIGINT NOT NULL,
    -- The SHA-256 of the text.
    digest {id} NOT NULL,
    chunks BIGINT NOT NULL,
    pages BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT,
    source_uri {blob},
    title {blob},
    metadata {blob} NOT NULL,
    text {blob} NOT NULL,
    PRIMARY KEY (app, user_id, uid, version)
);

CREATE TABLE tk_document_commands (
    app {id} NOT NULL,
    user_id {id} NOT NULL,
    command_id {id} NOT NULL,
    uid {id} NOT NULL,
    -- Both are NULL once the document is erased. The row stays so that a retry cannot restore it.
    request {id},
    receipt {blob},
    PRIMARY KEY (app, user_id, command_id)
);
CREATE INDEX tk_document_commands_of_document ON tk_document_commands (uid, app, user_id);
