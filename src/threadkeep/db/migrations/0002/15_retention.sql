-- Retention has read the times of a session's messages up to the position `dated`, and none of
-- those that remain was said before `oldest`. So a pass reads only what is new or due.
ALTER TABLE tk_sessions ADD COLUMN dated BIGINT NOT NULL DEFAULT 0;
ALTER TABLE tk_sessions ADD COLUMN oldest BIGINT;

CREATE INDEX tk_runs_with_input ON tk_runs (app, created_at) WHERE input IS NOT NULL;
