-- Running totals of model calls, which outlive the sessions that made them. An erased user's are
-- moved to the user_id ''. db/usage_totals.py fills in what version 1 had recorded.
CREATE TABLE tk_usage (
    app {id} NOT NULL,
    -- Since 1970, in UTC.
    hour BIGINT NOT NULL,
    user_id {id} NOT NULL,
    -- Empty if it is not known.
    model {id} NOT NULL,
    -- Each call's input, in steps of 8,000 tokens: long requests can have a higher price.
    band BIGINT NOT NULL,
    -- The session's id modulo 32, so that turns in different sessions seldom wait for one row.
    stripe BIGINT NOT NULL,
    input_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    cached_tokens BIGINT NOT NULL,
    cache_write_tokens BIGINT NOT NULL,
    requests BIGINT NOT NULL,
    PRIMARY KEY (app, hour, user_id, model, band, stripe)
) {clustered};
CREATE INDEX tk_usage_of_user ON tk_usage (app, user_id, hour);
