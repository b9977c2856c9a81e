-- These models now get the prefix that they expect before a stored text, so their vectors from
-- version 1 no longer compare with new ones. A search makes missing vectors again.
DELETE FROM tk_spaces WHERE lower(model) LIKE '%embeddinggemma%'
    OR lower(model) LIKE '%:%gemini-embedding-2%'
    OR lower(model) LIKE '%:%nomic-embed-text%'
    OR lower(model) LIKE '%:%e5-small%'
    OR lower(model) LIKE '%:%e5-base%'
    OR lower(model) LIKE '%:%e5-large%';
DELETE FROM tk_vectors WHERE space NOT IN (SELECT id FROM tk_spaces);
