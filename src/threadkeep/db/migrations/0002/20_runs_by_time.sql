-- For listing an app's runs in order of time.
CREATE INDEX tk_runs_by_time ON tk_runs (app, created_at, id);
