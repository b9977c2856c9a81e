-- Every table starts with tk_, so that a store can share a database with an application.
-- Times are microseconds since 1970 in UTC. A user_id of '' means the app itself.
CREATE TABLE tk_schema (
    version {integer_key},
    applied_at BIGINT NOT NULL
);
