"""Looking inside the running plan, for the tcq_ tables and EXPLAIN ANALYZE. Nothing here changes a query."""
