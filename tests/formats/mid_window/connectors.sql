-- A source's rows all have one time, so that a row that is read twice is stored twice, and not refused as late.
-- The address is that of `relays.py`.
CREATE STREAM from_csv (n integer, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE SOURCE csv_source FROM 'file:in.csv' INTO from_csv;
CREATE STREAM from_json (n integer, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE SOURCE json_source FROM 'file:in.jsonl' INTO from_json;
CREATE STREAM from_pcap (src inet, length integer, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE SOURCE pcap_source FROM 'file:in.pcap' INTO from_pcap;
CREATE STREAM from_parquet (n integer, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE SOURCE parquet_source FROM 'file:in.parquet' INTO from_parquet;
CREATE STREAM from_kafka (n integer, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE SOURCE kafka_source FROM 'kafka://127.26.1.5:21001/in' INTO from_kafka;
CREATE STREAM from_mqtt (n integer, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE SOURCE mqtt_source FROM 'mqtt://127.26.1.5:21002/in/#' INTO from_mqtt;
CREATE STREAM from_postgres (n integer, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE SOURCE postgres_source FROM 'postgresql://test:hush@127.26.1.5:21003/postgres' INTO from_postgres
    WITH (table = offered, key = n, interval = '50 ms');

-- The source of an unarchived stream has a position too.
CREATE STREAM from_csv_unarchived (n integer, ts timestamp CQTIME);
CREATE ACTIVE TABLE from_csv_copied APPEND AS SELECT n FROM from_csv_unarchived;
CREATE SOURCE unarchived_source FROM 'file:in.csv' INTO from_csv_unarchived;

-- Its source is made last, so that the server ends in the middle of the file.
CREATE STREAM from_long_parquet (n integer, ts timestamp CQTIME) TYPE ARCHIVED;

-- Each sink has a backlog, most of which is older than the retention.
CREATE STREAM outgoing (n integer, ts timestamp CQTIME) TYPE ARCHIVED WITH (retention = '10 s');
CREATE SINK csv_sink FROM outgoing TO 'file:out/rows.csv';
CREATE SINK json_sink FROM outgoing TO 'file:out/rows.jsonl';
CREATE SINK parquet_sink FROM outgoing TO 'file:out/rows.parquet' WITH (linger = '10 ms');
CREATE SINK kafka_sink FROM outgoing TO 'kafka://127.26.1.5:21001/out' WITH (key = n);
CREATE SINK mqtt_sink FROM outgoing TO 'mqtt://127.26.1.5:21002/out';
CREATE SINK postgres_sink FROM outgoing TO 'postgresql://test:hush@127.26.1.5:21003/postgres' WITH (table = delivered);
