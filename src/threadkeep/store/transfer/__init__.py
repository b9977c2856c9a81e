"""Data going in and out: session files, imports, exports, backups, copies and the doctor."""
