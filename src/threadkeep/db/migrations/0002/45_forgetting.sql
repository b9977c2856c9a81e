-- Words that were forgotten. Their message is out of recall, but for its other statements.
CREATE TABLE tk_forgotten_spans (
    app {id} NOT NULL,
    user_id {id} NOT NULL,
    -- Their row in tk_forgettings, or '' if they are forgotten for good.
    cause {id} NOT NULL,
    -- A tk_entries id, and the characters [start, stop) of what it says.
    entry BIGINT NOT NULL,
    start BIGINT NOT NULL,
    stop BIGINT NOT NULL,
    -- The terms of this message by which a later answer is known to repeat what was forgotten.
    terms {blob} NOT NULL,
    PRIMARY KEY (app, user_id, entry, start, stop, cause)
) {clustered};

-- One act of forgetting, which can be undone. It holds none of the user's words.
CREATE TABLE tk_forgettings (
    app {id} NOT NULL,
    user_id {id} NOT NULL,
    id {id} NOT NULL,
    -- user, model or host
    author {id} NOT NULL,
    -- The tk_entries id of the message that asked for it.
    request BIGINT,
    created_at BIGINT NOT NULL,
    -- The row stays, so that indexing the request again does not repeat it.
    undone INTEGER NOT NULL,
    -- The facts that it retracted, each with the version that did so.
    facts {blob} NOT NULL,
    PRIMARY KEY (app, user_id, id)
);

-- The report of a `forget` that has erased its fact, but has not returned yet. It holds only ids.
CREATE TABLE tk_forget_reports (
    app {id} NOT NULL,
    user_id {id} NOT NULL,
    id {id} NOT NULL,
    report {blob} NOT NULL,
    PRIMARY KEY (app, user_id, id)
);

-- 1 if the host added it by name. Otherwise a fact made it, and it goes with its last fact.
ALTER TABLE tk_entities ADD COLUMN declared INTEGER NOT NULL DEFAULT 0;
