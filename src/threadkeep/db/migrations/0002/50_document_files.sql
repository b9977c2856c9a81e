-- For a file that a project adds at each start: the hash of its bytes when it was last read.
ALTER TABLE tk_documents ADD COLUMN file_hash {id};

-- By the last part of the id, to find a file's document when its folder has moved.
CREATE INDEX tk_documents_by_file ON tk_documents
    (app, user_id, (substr(name, length(rtrim(name, replace(name, '/', ''))) + 1)))
    WHERE stamp IS NOT NULL OR file_hash IS NOT NULL;

-- The project's files whose documents were deleted, erased or replaced by hand. A start skips them.
CREATE TABLE tk_overruled_files (
    app {id} NOT NULL,
    user_id {id} NOT NULL,
    -- One hash of the namespace, the file's name and its bytes, so that it outlasts an erasure.
    key {id} NOT NULL,
    PRIMARY KEY (app, user_id, key)
);
