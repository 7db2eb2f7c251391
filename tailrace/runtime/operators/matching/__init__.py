"""The operators of EVENT and MATCH_RECOGNIZE."""
