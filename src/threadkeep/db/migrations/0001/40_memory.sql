-- One row is one version of a fact. Only erasure removes or rewrites one.
CREATE TABLE tk_facts (
    app {id} NOT NULL,
    user_id {id} NOT NULL,
    id {id} NOT NULL,
    version BIGINT NOT NULL,
    status {id} NOT NULL CHECK (status IN ('active', 'retracted', 'proposed', 'rejected')),
    key {id},
    category {id},
    -- Who wrote the words, and who made this version: host, model or extraction.
    author {id} NOT NULL,
    changed_by {id} NOT NULL,
    confirmed INTEGER NOT NULL,
    pinned INTEGER NOT NULL,
    importance DOUBLE PRECISION NOT NULL,
    -- The version that this one followed, or 0. For an undo, minus the version that it restored.
    previous BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    said_at BIGINT NOT NULL,
    -- While it was the current version. valid_to is NULL for the one that is now.
    valid_from BIGINT NOT NULL,
    valid_to BIGINT,
    expires_at BIGINT,
    -- The tk_entries id of the message that it came from.
    source_entry BIGINT,
    -- Of the text, to find repeats.
    digest {blob} NOT NULL,
    source_quote {blob},
    source_uri {blob},
    text {blob} NOT NULL,
    metadata {blob} NOT NULL,
    PRIMARY KEY (app, user_id, id, version)
);
CREATE INDEX tk_facts_by_key ON tk_facts (app, user_id, key) WHERE key IS NOT NULL;
CREATE INDEX tk_facts_by_text ON tk_facts (app, user_id, digest);
CREATE INDEX tk_facts_by_age ON tk_facts (app, user_id, created_at, id);
CREATE INDEX tk_facts_by_source ON tk_facts (app, user_id, source_entry)
    WHERE source_entry IS NOT NULL;
CREATE INDEX tk_facts_pinned ON tk_facts (app, user_id, pinned, valid_to) WHERE pinned = 1;

-- One row is one version of an entity. Old ones stay for the requests that quoted them.
CREATE TABLE tk_entities (
    app {id} NOT NULL,
    user_id {id} NOT NULL,
    id {id} NOT NULL,
    version BIGINT NOT NULL,
    latest INTEGER NOT NULL,
    name {id} NOT NULL,
    type {id},
    updated_at BIGINT NOT NULL,
    body {blob} NOT NULL,
    PRIMARY KEY (app, user_id, id, version)
);

-- Each name and alias, normalised. It names one entity only.
CREATE TABLE tk_entity_names (
    app {id} NOT NULL,
    user_id {id} NOT NULL,
    name {id} NOT NULL,
    entity {id} NOT NULL,
    PRIMARY KEY (app, user_id, name)
);
CREATE INDEX tk_entity_names_of_entity ON tk_entity_names (app, user_id, entity);

CREATE TABLE tk_fact_entities (
    app {id} NOT NULL,
    user_id {id} NOT NULL,
    fact {id} NOT NULL,
    version BIGINT NOT NULL,
    entity {id} NOT NULL,
    PRIMARY KEY (app, user_id, fact, version, entity)
) {clustered};
CREATE INDEX tk_fact_entities_by_entity ON tk_fact_entities (app, user_id, entity);

-- Messages that stay in their transcript, but that the host has taken out of recall.
CREATE TABLE tk_forgotten_turns (
    -- A tk_entries id.
    entry {integer_key},
    app {id} NOT NULL,
    user_id {id} NOT NULL
);
CREATE INDEX tk_forgotten_turns_of_user ON tk_forgotten_turns (app, user_id);

-- The receipt of a run's extraction. It commits with the run's answer, and holds no user's text.
CREATE TABLE tk_extractions (
    -- A tk_runs id.
    id {integer_key},
    app {id} NOT NULL,
    user_id {id} NOT NULL,
    agent {id} NOT NULL,
    state {id} NOT NULL CHECK (state IN ('pending', 'succeeded', 'failed', 'skipped')),
    -- The session's epoch, and the positions that the run spans.
    epoch BIGINT NOT NULL,
    first BIGINT NOT NULL,
    last BIGINT NOT NULL,
    -- Each claim adds one, which fences the claim before it.
    attempts BIGINT NOT NULL,
    due_at BIGINT NOT NULL,
    outcome {blob} NOT NULL
);
CREATE INDEX tk_extractions_of_user ON tk_extractions (app, user_id, id);
CREATE INDEX tk_extractions_pending ON tk_extractions (app, agent, due_at) WHERE state = 'pending';

-- The next two tables are derived from the logs. Without its rows, a session is indexed anew.
CREATE TABLE tk_indexed_sessions (
    -- A tk_sessions id.
    session {integer_key},
    app {id} NOT NULL,
    user_id {id} NOT NULL,
    -- Its own entries are in the index up to this position.
    indexed BIGINT NOT NULL,
    -- tk_dropped_turns accounts for its retractions up to this position.
    checked BIGINT NOT NULL
);
CREATE INDEX tk_indexed_sessions_of_user ON tk_indexed_sessions (app, user_id);

-- Entry ids (after, upto] that their session has popped, cleared or deleted, but still stores.
-- Holder 0 marks the range. Any other holder is a nearest fork in which that part still stands.
CREATE TABLE tk_dropped_turns (
    session BIGINT NOT NULL,
    holder BIGINT NOT NULL,
    after BIGINT NOT NULL,
    upto BIGINT NOT NULL,
    app {id} NOT NULL,
    user_id {id} NOT NULL,
    PRIMARY KEY (session, holder, after)
) {clustered};
CREATE INDEX tk_dropped_turns_of_user ON tk_dropped_turns (app, user_id, session);
CREATE INDEX tk_dropped_turns_held ON tk_dropped_turns (holder) WHERE holder > 0;

CREATE INDEX tk_sessions_private ON tk_sessions (app, user_id, private) WHERE private = 1;
CREATE INDEX tk_entries_retractions ON tk_entries (id, back_to) WHERE back_to IS NOT NULL;
