-- A statement is an item that stands for a span of its entry. `lead` is the entry of the sentence
-- that it leans on, if any.
ALTER TABLE tk_items ADD COLUMN lead BIGINT DEFAULT NULL;
CREATE INDEX tk_items_by_lead ON tk_items (collection, lead) WHERE lead IS NOT NULL;

-- What the host or the user has pinned to the profile, or taken out of it.
CREATE TABLE tk_profile_marks (
    app {id} NOT NULL,
    user_id {id} NOT NULL,
    -- A fact's id, or else '' and the characters [start, stop) of a tk_entries id.
    fact {id} NOT NULL,
    entry BIGINT,
    start BIGINT NOT NULL,
    stop BIGINT NOT NULL,
    pinned INTEGER NOT NULL
);
CREATE INDEX tk_profile_marks_of_user ON tk_profile_marks (app, user_id, entry);

-- Version 1 found no statements, so users' sessions are indexed again. Their vectors are kept.
UPDATE tk_sessions SET unindexed = 1
WHERE user_id <> '' AND id IN (SELECT session FROM tk_indexed_sessions);
UPDATE tk_indexed_sessions SET indexed = (SELECT s.base FROM tk_sessions s WHERE s.id = session)
WHERE user_id <> '' AND session IN (SELECT id FROM tk_sessions);

-- Nor did it index a fact's key. The next search of its owner does, and sets this.
ALTER TABLE tk_facts ADD COLUMN key_indexed INTEGER NOT NULL DEFAULT 0;
CREATE INDEX tk_facts_unindexed_keys ON tk_facts (app, user_id)
    WHERE key IS NOT NULL AND key_indexed = 0;
