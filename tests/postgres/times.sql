-- Text that is no constant is read as a constant is.
select x::timestamptz, x::timestamp, x::date from (values ('2025-03-03T10:02Z'),('2025-03-03T03:01-07:00'),('Jan 5 2026 2:37 PM PST'),('01/02/69 10:00 Europe/Paris'),('20260105T093000.5'),('0044-03-15 12:00 BC'),('12024-02-29'),('2024-12-31 24:00'),('epoch'),('-Infinity'),(null)) t(x)
select x::timestamp, x::time from (values ('2024-01-01 10:00:00.0000005'),('2024-01-01 10:00:00.0000015'),('2024-01-01 10:00:00.00000251'),('2024-01-01 23:59:59.9999999')) t(x)
select x::date from (values ('2023-02-29')) t(x)
select x::date from (values ('0000-01-01')) t(x)
select x::timestamp from (values ('2024-01-01T09')) t(x)
select x::time from (values ('13:00 pm')) t(x)
select date '2024-01-05'::text, timestamp '2024-01-05 10:00'::date, '{"Jan 5 2026","2024-01-01 10:00 pm"}'::timestamp[]
-- Intervals
select x::interval from (values ('1.5 years'),('1.5 mons 0.5 days'),('1h30m'),('@ 1 day 2 hours ago'),('-1-11'),('3 -4:05:06.0000015'),('1:2.5'),('P1.5Y-2M1WT0.5H'),('0.3333333333333333 mon'),('2 decades'),(null)) t(x)
select '1 day 1 day'::interval
select interval '1.5' day, interval '1.5 day', interval '90' minute, interval '1 day 02:00', interval '1 02', interval '1.5' second, interval '-1 -02:00', interval '1.5 Days ago'
select x * 1.1, x / 7, 0.3 * x, -x, justify_days(x), justify_hours(x), justify_interval(x), x::time, x::interval(1) from (values (interval '1 year 5 mons 47 days 30:05:06.75'),('1 mon -00:00:01'),('-1 mon 1 day'),(null)) t(x)
select interval '1 day' / 0
select interval '1000000 mons' * 1e9
select interval '1 day' * 'NaN'
select sum(x), avg(x), avg(distinct x), sum(distinct x), avg(x) filter (where false), min(x), max(x) from (values (interval '1 mon'),('1 day'),('1 day'),('1 s'),(null)) t(x)
select avg(x) over (order by n rows 1 preceding), sum(x) over (order by n) from (values (1,interval '1 mon'),(2,'1 day'),(3,null),(4,'0.000001 s')) t(n,x)
select percentile_cont(0.3) within group (order by x), percentile_cont(array[0.5,0.9]) within group (order by x desc), percentile_cont(0.5) within group (order by x) filter (where false) from (values (interval '1 mon'),('1 day'),('25 hours'),('1 year'),(null)) t(x)
select avg(x), sum(x) from (values (time '10:00'),('23:00:01')) t(x)
select avg(timestamp '2024-01-01')
select count(distinct x) from (values (interval '1 year'),('360 days'),('1 day -1 s'),('86399 s')) t(x)
select greatest(x, '1 day 1 s'), least(x, interval '2 days', null) from (values (interval '100 hours'),('1 mon -29 days'),(null)) t(x)
select age(timestamp '2001-03-01', timestamp '2001-01-31 10:00'), age(date '1957-06-13', date '2001-04-10'), date '2024-03-31' - interval '1 mon', time '23:00' + interval '2 hours', time '10:00' * 1.5
-- Fields
select extract(year from x), extract(isoyear from x), extract(decade from x), extract(century from x), extract(millennium from x), extract(week from x), extract(epoch from x), extract(ms from x), extract(us from x) from (values (timestamptz '0044-03-15 00:00:05.25 BC'),('2000-12-31 23:59:59.999999'),('12024-01-01')) t(x)
select extract(julian from date '2024-01-01'), extract(epoch from date '5000000-01-01'), extract(epoch from time '24:00'), extract(day from timestamp 'infinity'), date_part('epoch', timestamp '-infinity'), date_part('julian', timestamp '2024-01-01 08:00'), date_part('hour', date '2024-01-01')
select extract(epoch from x), extract(quarter from x), extract(second from x), date_part('epoch', x), date_part(u, x), date_trunc(u, x) from (values (interval '-13 mons -40 days -25:00:01.5','hours'),('178000000 years','c')) t(x,u)
select extract(hour from date '2024-01-01')
select extract(week from interval '1 day')
select extract(fortnight from now())
select date_trunc('decade', x), date_trunc('century', x), date_trunc('week', x), date_trunc('ms', x), x::timestamp(0) from (values (timestamp '0044-03-15 00:00:05.5 BC'),('2000-06-01 10:00:00.5'),('1999-12-31 23:59:59.5'),('infinity')) t(x)
select date_trunc('hour', timestamptz '2024-01-01 10:10Z', 'Asia/Kolkata'), date_bin('1 hour', timestamp 'infinity', timestamp '2000-01-01'), time '23:59:59.9'::time(0), isfinite(date 'infinity'), isfinite(interval '1 day')
-- Making times, and their range
select make_date(-44,3,15), make_time(24,0,0), make_timestamp(2024,2,29,23,59,59.9999999), make_timestamptz(2024,11,3,1,30,0,'America/New_York'), make_interval(1,2,3,4,5,6,7.0000015), to_timestamp(1700000000.1234565), to_timestamp('infinity'::float8)
select make_date(0,1,1)
select make_date(2023,2,29)
select make_time(24,0,0.1)
select timestamp '0001-01-01' - interval '5000 years'
select timestamp '294000-01-01' + interval '1000 years'
select date '5874897-12-31' + 1
select date 'infinity' - date '2024-01-01'
select timestamp '2024-01-01' + 1
-- Patterns
select to_char(x, 'Y,YYY YYYY IYYY-IW-ID CC J RM FMDDth "of" TMMonth b.c. FF2 OF TZH:TZM TZ Mm \"') from (values (timestamptz '0044-03-11 00:00:05.25 BC'),('2021-01-03 13:00'),('infinity')) t(x)
select to_char(interval '-13 mons -4 days -25:00:01.5', 'YYYY MM DD HH24 HH12 MI SS MS AM'), to_char(time '13:05', 'HH:MI pm'), to_char(now(), '')
select to_date('69','YY'), to_date('70-1','YY-MM'), to_date('20240105','YYYYMMDD'), to_date('2024/1/5 and more','YYYY-MM-DD'), to_date('2024 060','YYYY DDD'), to_date('3rd March 44 BC','DDth Month YYYY BC'), to_date(null,'YYYY')
select to_timestamp('2024-01-02 12:04:05.5 am','YYYY-MM-DD HH:MI:SS.MS AM'), to_timestamp('2024-01-02T03:04 -05:30','YYYY-MM-DD"T"HH24:MI TZH:TZM'), to_timestamp('10:00','HH24:MI'), to_timestamp('2024-01-02','YYYY-MM-DD HH24:MI')
select to_date('2023-02-29','YYYY-MM-DD')
select to_date('2023-xx-01','YYYY-MM-DD')
select to_timestamp('13:00','HH:MI')
-- Zones, periods and series
select x at time zone '+03', x at time zone 'UTC-5:30', x at time zone interval '-8 hours', x at time zone z, x::timestamp at time zone z from (values (timestamptz '2024-07-02 12:00Z','cet'),('1800-01-01','Europe/Paris'),('infinity','UTC')) t(x,z)
select (a,b) overlaps (date '2024-01-05', interval '2 days') from (values (date '2024-01-01',date '2024-01-05'),('2024-01-06','2024-01-01'),('2024-01-05','2024-01-05'),('2024-01-06',null),('2024-01-01',null)) t(a,b)
select * from generate_series(date '2024-01-31', date '2024-04-30', '1 mon')
select generate_series(timestamp '2024-01-02', '2024-01-01', interval '-12 hours')
select * from generate_series(timestamp '2024-01-01', timestamp '2024-01-02', interval '0')
select to_json(timestamptz '0044-03-15 12:00Z BC'), (date '0044-03-15 BC')::text, array[timestamp '0044-03-15 BC']::text, current_date = now()::date, localtimestamp = now()::timestamp
select to_date('  ','YYYY')
select extract(julian from x) from (values (timestamp '2024-01-01 08:00'),('2024-01-01'),('2024-01-01 00:00:01')) t(x)
select extract(epoch from interval '90 min') / 3600, extract(second from time '10:00:01.5') * 1.1, interval '1 day' * (10 / 3.0), to_timestamp(1700000000.123456::numeric)
select date_trunc('hour', t, z), rank() over (order by make_interval(secs => 1.5 * k)) from (values (timestamptz '2025-11-02 06:30Z', null::text, 1)) v(t, z, k)
