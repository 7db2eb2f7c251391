"""The server process: the supervisor, and the SQL and HTTP ports.

`connection` speaks PostgreSQL's protocol, and `web` serves the console. Both run `statements` against the `database`
that all sessions share, for one of the `clients`.
"""
