"""Change sets: what one holds, the job that applies it, its log, and its reverse."""
