-- Tokens for the HTTP API. A secret is 256 random bits, so a plain SHA-256 of it is safe to store.
CREATE TABLE tk_tokens (
    hash {id} PRIMARY KEY,
    app {id} NOT NULL,
    -- Empty for an admin.
    user_id {id} NOT NULL,
    id {id} NOT NULL,
    label {id},
    may_approve INTEGER NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT,
    revoked_at BIGINT
);
CREATE UNIQUE INDEX tk_tokens_by_id ON tk_tokens (app, id);
CREATE INDEX tk_tokens_of_user ON tk_tokens (app, user_id);
