"""How every part opens DuckDB, quotes text for it and reads its errors."""
