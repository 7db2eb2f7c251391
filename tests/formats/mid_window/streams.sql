CREATE TABLE members (symbol text PRIMARY KEY, sector integer);
INSERT INTO members VALUES ('A', 0), ('B', 0), ('C', 1), ('D', 2);

CREATE SCHEMA archived;
CREATE STREAM archived.trades (symbol text, price integer, volume integer, amount numeric(9, 2), rate float,
    note varchar(8), ts timestamp CQTIME SLACK '4 s') TYPE ARCHIVED;
CREATE STREAM archived.quotes (symbol text, bid integer, size integer, ts timestamp CQTIME) TYPE ARCHIVED
    WITH (retention = 30);
CREATE STREAM archived.spooled (n integer, ts timestamp CQTIME) TYPE ARCHIVED ON OVERLOAD SPOOL;
CREATE ACTIVE TABLE archived.spooled_sums APPEND AS SELECT count(*), sum(n), window_end()
    FROM archived.spooled < VISIBLE '100 s' ADVANCE '20 s' >;

CREATE SCHEMA unarchived;
CREATE STREAM unarchived.trades (symbol text, price integer, volume integer, amount numeric(9, 2), rate float,
    note varchar(8), ts timestamp CQTIME SLACK '4 s');
CREATE STREAM unarchived.quotes (symbol text, bid integer, size integer, ts timestamp CQTIME);
CREATE STREAM unarchived.spooled (n integer, ts timestamp CQTIME) ON OVERLOAD SPOOL;
CREATE ACTIVE TABLE unarchived.spooled_sums APPEND AS SELECT count(*), sum(n), window_end()
    FROM unarchived.spooled < VISIBLE '100 s' ADVANCE '20 s' >;

-- Both shed before the server ends, which leaves weighted partials and counts of shed rows.
CREATE STREAM unarchived.summarized (n integer, ts timestamp CQTIME) ON OVERLOAD SUMMARIZE WITH (max_lag = '200 ms');
CREATE ACTIVE TABLE unarchived.estimates APPEND AS SELECT count(*), round(sum(n)), window_shed(), window_end()
    FROM unarchived.summarized < VISIBLE '100 s' ADVANCE '20 s' >;
CREATE STREAM unarchived.dropping (n integer, ts timestamp CQTIME) ON OVERLOAD DROP WHERE n % 2 = 0
    WITH (max_lag = '200 ms');
CREATE ACTIVE TABLE unarchived.survivors APPEND AS SELECT count(*), sum(n), window_shed(), window_end()
    FROM unarchived.dropping < VISIBLE '100 s' ADVANCE '20 s' >;

-- These sketches have more values than they keep. The percentile is rounded by far more than its random error.
CREATE STREAM unarchived.dense (n integer, ts timestamp CQTIME);
CREATE ACTIVE TABLE unarchived.full_sketches APPEND AS
    SELECT approx_count_distinct(n) AS values, round(approx_percentile(n, 0.25) / 1000) AS quartile,
        approx_self_join_size(n) AS pairs, approx_top_k(greatest(n, 1500), 1)::json -> 0 ->> 'value' AS commonest
    FROM unarchived.dense < VISIBLE '200 s' ADVANCE '100 s' >;

-- The retention is in minutes, and the totals are older.
CREATE STREAM hourly (n integer, ts timestamp CQTIME) TYPE ARCHIVED WITH (retention = '6m');
CREATE MATERIALIZED VIEW hourly_totals AS SELECT count(*), sum(n), min(ts) FROM hourly;

-- Its producer has delivered two ranges with a gap between.
CREATE TABLE stragglers (n integer, ts timestamp);
CREATE STREAM gapped (n integer, ts timestamp CQTIME) TYPE ARCHIVED WITH (late_into = stragglers);

-- This query has stopped, and stays so.
SET max_state = '1kB';
CREATE ACTIVE TABLE outgrown APPEND AS SELECT median(n) FROM hourly < VISIBLE UNBOUNDED ADVANCE '1 minute' >;
RESET max_state;

CREATE VIEW sectors AS SELECT DISTINCT sector FROM members;
CREATE USER reader PASSWORD 'reads';
GRANT SELECT ON sectors, archived.trades TO reader;
CREATE USER feeder PASSWORD 'feeds';
GRANT INSERT ON gapped TO feeder;
CREATE USER watcher PASSWORD 'watches' IN ROLE pg_read_all_data;
CREATE USER deputy PASSWORD 'rules' SUPERUSER;
CREATE ROLE retired PASSWORD 'rests' NOLOGIN;
