-- StreamBench: four tasks over packet headers. To read a capture, start the server with --files and run:
--   CREATE SOURCE capture FROM 'file:packets.pcap' INTO packets;

CREATE STREAM packets (
    ts timestamp CQTIME, length integer, src inet, dst inet, protocol integer, src_port integer, dst_port integer, tcp_flags integer
) ON OVERLOAD SUMMARIZE;

CREATE TABLE services (port integer, name text);
INSERT INTO services VALUES (22, 'ssh'), (25, 'smtp'), (53, 'dns'), (80, 'http'), (443, 'https'), (5432, 'postgresql');

-- 1. The header fields.
CREATE VIEW headers AS SELECT ts, src, dst, src_port, dst_port, length FROM packets;

-- 2. Packets and bytes a second, over the last minute.
CREATE ACTIVE TABLE load APPEND AS
SELECT window_end() AS t, count(*) / 60::float AS packets, sum(length) / 60::float AS bytes, window_shed() AS shed
FROM packets < VISIBLE '1 minute' ADVANCE '1 second' >;

-- 3. Packets for each listed port, over five minutes.
CREATE ACTIVE TABLE by_service APPEND AS
SELECT window_end() AS t, name, count(*) AS packets
FROM packets < VISIBLE '5 minutes' ADVANCE '10 seconds' > JOIN services ON dst_port = port
GROUP BY name;

-- 4. Each second in which SYN packets are more than twice the others.
CREATE ACTIVE TABLE syn_floods APPEND AS
SELECT window_end() AS t, count(*) FILTER (WHERE tcp_flags = 2) AS syns, count(*) AS packets
FROM packets < VISIBLE '1 second' ADVANCE '1 second' >
HAVING count(*) FILTER (WHERE tcp_flags = 2) > 2 * count(*) FILTER (WHERE tcp_flags IS DISTINCT FROM 2);
