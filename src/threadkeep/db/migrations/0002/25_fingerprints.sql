-- A stateless client sends its whole conversation with each request. These digests lead from what
-- it sends to where that is stored. They hold no text, and go when their session is erased.
CREATE TABLE tk_fingerprints (
    session BIGINT NOT NULL,
    -- Of a user's message or a tool's result that a client sent.
    position BIGINT NOT NULL,
    -- Of the user and that message, or of the user and an idempotency key.
    said {id} NOT NULL,
    -- Of all that the client sent up to and with that message.
    history {id} NOT NULL,
    -- If that message was a request's last: a digest of the request's settings, the number of the
    -- run that answers it, and how many of that run's messages had been written by then.
    settings {id},
    run BIGINT,
    earlier INTEGER NOT NULL DEFAULT 0,
    -- Whether the client has had the whole answer. The same request is then no retry.
    delivered INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (session, position, said)
) {clustered};
CREATE INDEX tk_fingerprints_by_said ON tk_fingerprints (said, history);
