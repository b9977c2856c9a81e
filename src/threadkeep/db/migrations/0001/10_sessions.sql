-- One row is the head of a session's log. Every writer of the session locks it first.
-- Ids are never used again, so a cache or a deferred write cannot mistake one session for another.
CREATE TABLE tk_sessions (
    id {serial},
    app {id} NOT NULL,
    user_id {id} NOT NULL,
    -- NULL once deleted. The row then stays only while forks read its entries.
    name {id},
    -- The position of the last entry.
    revision BIGINT NOT NULL DEFAULT 0,
    -- Positions up to here were cleared.
    floor BIGINT NOT NULL DEFAULT 0,
    -- A fork reads positions up to base from its parent, and stores only later ones.
    parent BIGINT,
    base BIGINT NOT NULL DEFAULT 0,
    -- Neither this session nor any fork below it reads a position up to here.
    unread BIGINT NOT NULL DEFAULT 0,
    -- Goes up when stored entries are erased, which makes cached ones stale.
    epoch BIGINT NOT NULL DEFAULT 0,
    private INTEGER NOT NULL DEFAULT 0,
    archived INTEGER NOT NULL DEFAULT 0,
    -- Set by a write, and cleared by the search index when it has caught up.
    unindexed INTEGER NOT NULL DEFAULT 0,
    runs BIGINT NOT NULL DEFAULT 0,
    events BIGINT NOT NULL DEFAULT 0,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    -- Mixed into every audit digest, so that none can be matched to a text once it is gone.
    salt {blob} NOT NULL,
    audit_head {blob} NOT NULL,
    usage {blob} NOT NULL,
    pins {blob} NOT NULL,
    metadata {blob} NOT NULL
);
CREATE UNIQUE INDEX tk_sessions_by_name ON tk_sessions (app, user_id, name);
CREATE INDEX tk_sessions_of_user ON tk_sessions (app, user_id, archived, updated_at, id);
CREATE INDEX tk_sessions_of_app ON tk_sessions (app, archived, updated_at, id);
CREATE INDEX tk_sessions_forks ON tk_sessions (parent) WHERE parent IS NOT NULL;
CREATE INDEX tk_sessions_unindexed ON tk_sessions (app, user_id) WHERE unindexed = 1;

-- The log. An entry is a message or a retraction, and is never changed.
CREATE TABLE tk_entries (
    -- session * 2^32 + position, so that a session's entries lie together in the table itself.
    id {integer_key},
    -- The number, within its session, of the run that wrote it.
    run BIGINT,
    -- A retraction takes back every message after this position.
    back_to BIGINT,
    message {blob},
    -- On a model's response: the record of what that model call was sent.
    record {blob},
    CHECK ((back_to IS NULL) <> (message IS NULL))
);

CREATE TABLE tk_state (
    app {id} NOT NULL,
    user_id {id} NOT NULL,
    -- 0 for the state of a user or an app.
    session BIGINT NOT NULL,
    key {id} NOT NULL,
    value {blob} NOT NULL,
    PRIMARY KEY (app, user_id, session, key)
);
