-- Whether a graph that ran for no user put it. Any other item of no user may be meant for users.
ALTER TABLE tk_shelf ADD COLUMN by_guest INTEGER NOT NULL DEFAULT 0;
