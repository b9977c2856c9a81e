-- What other frameworks keep beside a session's log. Each `session` is an id in tk_sessions, and
-- each `position` is one in that session's log.

-- Some frameworks name a conversation without naming its user.
CREATE INDEX tk_sessions_by_name_alone ON tk_sessions (app, name);

-- A snapshot of a graph's state. `space` keeps a subgraph's apart, and `parent` is another `name`.
CREATE TABLE tk_checkpoints (
    session BIGINT NOT NULL,
    space {id} NOT NULL,
    name {id} NOT NULL,
    parent {id},
    -- The framework's own id of the run that wrote it.
    run_name {id},
    metadata {blob} NOT NULL,
    body {blob} NOT NULL,
    PRIMARY KEY (session, space, name)
) {clustered};
CREATE INDEX tk_checkpoints_of_run ON tk_checkpoints (run_name) WHERE run_name IS NOT NULL;

-- What a task wrote after a checkpoint. It may arrive before the checkpoint does.
CREATE TABLE tk_checkpoint_writes (
    session BIGINT NOT NULL,
    space {id} NOT NULL,
    checkpoint {id} NOT NULL,
    task {id} NOT NULL,
    number INTEGER NOT NULL,
    body {blob} NOT NULL,
    PRIMARY KEY (session, space, checkpoint, task, number)
) {clustered};

-- What checkpoints and writes share, by digest: a message in the log, or else the bytes of a large
-- value or of a message that no checkpoint's state has held yet.
CREATE TABLE tk_checkpoint_values (
    session BIGINT NOT NULL,
    digest {blob} NOT NULL,
    position BIGINT,
    data {blob},
    PRIMARY KEY (session, digest),
    CHECK ((position IS NULL) <> (data IS NULL))
);

-- A session whose messages form a tree, and the framework's record of it.
CREATE TABLE tk_trees (
    session {integer_key},
    app {id} NOT NULL,
    user_id {id} NOT NULL,
    label {blob},
    -- The framework's token for this state of the record.
    revision {id} NOT NULL,
    updated_at BIGINT NOT NULL,
    record {blob} NOT NULL,
    details {blob} NOT NULL
);
CREATE INDEX tk_trees_by_time ON tk_trees (app, user_id, updated_at);
CREATE INDEX tk_trees_by_label ON tk_trees (app, user_id, label, updated_at)
    WHERE label IS NOT NULL;

-- The framework's name for a message in a tree. `follows` is its parent's position, or 0.
CREATE TABLE tk_tree_nodes (
    session BIGINT NOT NULL,
    position BIGINT NOT NULL,
    name {id} NOT NULL,
    follows BIGINT NOT NULL,
    PRIMARY KEY (session, position)
) {clustered};
CREATE INDEX tk_tree_nodes_by_name ON tk_tree_nodes (name);

-- JSON documents by namespace and key. Each label of a namespace ends with a full stop.
CREATE TABLE tk_shelf (
    app {id} NOT NULL,
    user_id {id} NOT NULL,
    -- A digest of the namespace and key, which together could be too long for an index.
    digest {id} NOT NULL,
    namespace {id} NOT NULL,
    key {blob} NOT NULL,
    value {blob} NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    lifetime BIGINT,
    expires_at BIGINT,
    PRIMARY KEY (app, user_id, digest)
);
CREATE INDEX tk_shelf_by_namespace ON tk_shelf (app, user_id, namespace);
CREATE INDEX tk_shelf_expiring ON tk_shelf (app, user_id, expires_at) WHERE expires_at IS NOT NULL;
