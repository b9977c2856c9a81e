-- Mirrors are now always blocks, in a new layout, and the next search makes them again. The tables
-- that version 1 made for pgvector have no fixed names, so migrate.py drops them first.
DELETE FROM tk_blocks;
DELETE FROM tk_mirrors;
ALTER TABLE tk_mirrors DROP COLUMN pgvector;
ALTER TABLE tk_mirrors DROP COLUMN revision;
ALTER TABLE tk_mirrors DROP COLUMN indexed;
-- A search reads one part of every block.
DROP INDEX tk_blocks_present;
CREATE INDEX tk_blocks_by_part ON tk_blocks (mirror, part, number);
