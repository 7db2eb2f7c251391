"""Finding matches: of EVENT by lookups (`event_query`), and of MATCH_RECOGNIZE by an automaton (`recognize_query`)."""
