"""What runs in the query process: sqlglot reads the SQL, and DuckDB computes. The daemon imports only `messages`."""
