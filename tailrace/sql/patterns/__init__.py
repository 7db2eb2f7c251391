"""Binding EVENT (`events`) and MATCH_RECOGNIZE (`recognize`). Each becomes an inline stream of matches."""
