-- A run is one turn of an agent on a session. It is changed only under its session's row lock,
-- except that its owner renews the lease.
CREATE TABLE tk_runs (
    -- session * 2^32 + number
    id {integer_key},
    app {id} NOT NULL,
    agent {id} NOT NULL,
    state {id} NOT NULL CHECK (state IN (
        'queued', 'running', 'needs_approval', 'needs_input', 'needs_reconciliation',
        'succeeded', 'over_budget', 'cancelled', 'failed'
    )),
    -- A random token of the process that drives the run, or that waits to. It fences every write.
    owner BIGINT,
    -- When others may step in: the lease's end, or for a paused run its approval's deadline.
    due_at BIGINT,
    created_at BIGINT NOT NULL,
    finished_at BIGINT,
    -- The positions in the log that it spans. 0 until its turn starts.
    first BIGINT NOT NULL,
    last BIGINT NOT NULL,
    -- A pruned run is kept only as the outcome that its command's receipt points to.
    pruned INTEGER NOT NULL DEFAULT 0,
    details {blob} NOT NULL,
    -- The user's message, until the turn starts and it moves to the log.
    input {blob}
);
CREATE INDEX tk_runs_open ON tk_runs (id) WHERE finished_at IS NULL;

-- Receipts: a command id takes effect once.
CREATE TABLE tk_commands (
    session BIGINT NOT NULL,
    command_id {id} NOT NULL,
    digest {id} NOT NULL,
    run BIGINT NOT NULL,
    PRIMARY KEY (session, command_id)
) {clustered};

-- A tool call whose outcome is not in the log yet. It goes when the outcome is saved.
CREATE TABLE tk_actions (
    session BIGINT NOT NULL,
    id {id} NOT NULL,
    body {blob} NOT NULL,
    PRIMARY KEY (session, id)
);

-- The audit chain. Each hash covers the one before it. Bodies hold ids and digests, never text.
CREATE TABLE tk_events (
    -- session * 2^32 + sequence number
    id {integer_key},
    run BIGINT NOT NULL,
    body {blob} NOT NULL,
    hash {blob} NOT NULL
);
