"""The PostgreSQL source and sink, against a real server, as roles that may only SELECT or only INSERT."""
