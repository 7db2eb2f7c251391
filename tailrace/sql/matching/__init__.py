"""Planning EVENT and MATCH_RECOGNIZE. Each becomes an inline derived stream of matches, which its query reads."""
