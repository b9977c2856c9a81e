-- A group owns facts and documents as a user does. In their tables, and here, its user_id is its
-- id after the character U+10FFFF, with which no id may start. So groups sort after all users.
CREATE TABLE tk_members (
    app {id} NOT NULL,
    user_id {id} NOT NULL,
    -- A user who belongs to that group.
    member {id} NOT NULL,
    may_write INTEGER NOT NULL,
    added_at BIGINT NOT NULL,
    PRIMARY KEY (app, user_id, member)
);
CREATE INDEX tk_members_by_member ON tk_members (app, member, user_id);

-- As JSON, the groups that a token's user is in and those that they may write to. NULL for none.
ALTER TABLE tk_tokens ADD COLUMN carried {blob} DEFAULT NULL;
