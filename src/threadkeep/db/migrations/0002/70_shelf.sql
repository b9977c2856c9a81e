-- Whether a graph that ran for no user put it. Any other item of no user may be meant for users.
ALTER TABLE tk_shelf ADD COLUMN by_guest INTEGER NOT NULL DEFAULT 0;
-- Whether it was put in a namespace that all users share, so that no user's erasure takes it.
ALTER TABLE tk_shelf ADD COLUMN shared INTEGER NOT NULL DEFAULT 0;
