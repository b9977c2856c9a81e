-- The items whose keys sort after this one lack the terms of their identifiers, which
-- search/upgrade.py adds. NULL once none does, as in every new collection.
ALTER TABLE tk_collections ADD COLUMN upgraded_to {id} DEFAULT '';
