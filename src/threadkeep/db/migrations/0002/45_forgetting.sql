-- Words that were forgotten. Their message is out of recall, but for its other statements.
CREATE TABLE tk_forgotten_spans (
    app {id} NOT NULL,
    user_id {id} NOT NULL,
    -- The id by which `restore` brings them back, or '' if they are forgotten for good.
    cause {id} NOT NULL,
    -- A tk_entries id, and the characters [start, stop) of what it says.
    entry BIGINT NOT NULL,
    start BIGINT NOT NULL,
    stop BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (app, user_id, entry, start, stop, cause)
) {clustered};

-- 1 if the host added it by name. Otherwise a fact made it, and it goes with its last fact.
ALTER TABLE tk_entities ADD COLUMN declared INTEGER NOT NULL DEFAULT 0;
