-- One statement a line. `python -m tests.test_postgres_answers DSN` records what a real PostgreSQL answers.
select 7/2, -7/2, 7/2.0, 1/3.0 > 0.3, 7::float8/2, -7%3, 2^10, 5#3, 1e3, 1.5e-3, 32767::smallint+1
select 1/0
select 2147483647+1
select sqrt(-1)
select ln(0)
select 1 limit -1
select 1 offset -1
select 'NaN'::numeric, '1.50'::numeric, 1.005::numeric(10,2), '  12 '::int, 2.5::int, (5/2.0)::int, 'Infinity'::float8::text
select x::int from (values ('1.5')) t(x)
select x::int from (values ('99999999999')) t(x)
select x::boolean from (values (' YES'), ('of'), (null)) t(x)
select 1='1'::text
select '5'+1, 2*'1.5'::numeric, 1='1', 1.5='1.5', 2 in ('1','2'), coalesce(null,'3',4)
select avg(x), sum(x)/count(*), sum(x::bigint)/count(*), round(avg(x),2), round(avg(x)), sum(x::real), var_samp(x) from (values (1),(2)) t(x)
select avg(x), avg(x::float8), sum(x), avg(x)*2, max(x)/2 from (values (1.50),(2.25)) t(x)
select sign(-2), sign(1.5), abs(-1), ceil(1.2), floor(-1.2), ceil(3), trunc(1.9), round(2.5::float8), mod(7,3), div(7,2), sqrt(4), power(2,3)
select width_bucket(5.0,0,10,5), width_bucket(-1,0,10,5), width_bucket(3,10,0,5), to_hex(255), to_hex(-1), ntile(2) over ()
select 'a'::char(3), 'abcd'::char(2), 'a'::char(3)='a  ', length('a'::char(3)), 'a'::char(3)||'b', 'abcdef'::varchar(3), 'ab'::char
select length('héllo'), octet_length('héllo'), char_length('ab'), bit_length('a'), strpos('hello','l'), position('l' in 'hello'), ascii('a')
select initcap('hello wORLD a1b x-y'), btrim('xax','x'), lpad('1',3), rpad('abc',2,'0'), left('abc',-1), right('abc',2), reverse('abc'), repeat('a',2)
select format('%s-%s|%I|%L|%L|%%|%5s|%-3s|%1$s','a',1,'A b','it''s',null,'x','y'), quote_ident('ab'), quote_literal('a''b')
select concat('a',null,1,true,1.0::float8,array[1]), concat_ws('-',1,null,'b'), 'a'||null, 'a'||1, 'a'||true, 1.50||'x'
select substring('abc123' from '[0-9]+'), substring('abc123' from '([a-z])[0-9]'), substring('abc' from 'x'), substr('hello',-1,3), overlay('abcd' placing 'X' from 2)
select 'abc' ~ 'b', 'abc' !~ 'b', 'abc' ~* 'B', 'abc' similar to 'a%', 'abc' similar to 'a', 'a.c' similar to '(a|b).c', 'abc' similar to 'a.c', 'abc' not similar to '_b_'
select regexp_match('ab12','([a-z]+)([0-9]+)'), regexp_match('ab','b'), regexp_match('ab','x'), regexp_match('ab','(a)(x)?'), regexp_split_to_array('a1b','\d')
select regexp_matches('a1b2','([a-z])(\d)','g')
select 'a' ~ '('
select 'abc' like any(array['x%','a%']), 'abc' ilike all(array['A%','%C']), 'a_c' like 'a\_c', 'a' collate "C" < 'b'
select '\xdeadbeef'::bytea, 'abc'::bytea, 'a\\b\001'::bytea, ''::bytea, length('\x00ff'::bytea), '\x01'::bytea||'\x02', '\x01'::bytea='\x01', '\x01'::bytea::text
select encode('abc','base64'), encode('\x00ff','hex'), decode('YWJj','base64'), decode('00ff','hex'), sha256('a'), get_byte('\x0102',1), md5('a')
select '\xz'::bytea
select '2024-01-02 03:04:05.6789'::timestamp(3), '2024-01-02 03:04:05.5'::timestamp(0), date '2024-03-01'-date '2024-02-01', date '2024-01-31'+1
select interval 'PT5M', interval 'P1Y2M3DT4H5M6.5S', interval '1-2', interval '3 4:05:06', interval '5', interval '1' day, interval '-1 mon', interval '-1 day +02:00', interval '1 week ago'
select interval '1 hour'*2.5, 2*interval '1 mon 1 day', interval '1 mon'/2, interval '1 day'/3, justify_hours(interval '27 hours'), make_interval(days => 2, secs => 1.5), interval '1 mon'::text
select interval 'soon'
select timestamp '2024-01-01'+'1 hour', timestamp '2024-01-02'-'2024-01-01', date '2024-01-01' < timestamp '2024-01-01 01:00'
select extract(year from d), extract(dow from d), extract(second from d), extract(milliseconds from d), extract(epoch from d), extract(hour from d)/2, date_part('second',d) from (values (timestamp '2024-01-02 03:04:05.5')) t(d)
select extract(epoch from interval '1 year 1 hour'), extract(epoch from date '2024-01-01'), extract(minute from interval '90 minutes')
select date_trunc('month',date '2024-01-15'), date_trunc('day',timestamptz '2024-01-02 03:00+00','America/New_York'), date_bin('15 minutes',timestamp '1999-01-02 03:20:05',timestamp '2000-01-01')
select to_char(timestamp '2024-01-02 15:04:05.678','Dy Mon DD HH12:MI:SS.MS AM'), to_char(date '2024-05-07','FMMonth FMDD, YYYY "Q"Q Day|MONTH|dy DDD IW'), to_char(interval '26 hours','HH24:MI')
select to_char(1234.5,'FM9,999.00'), to_char(-12.345,'9,999.99'), to_char(0.5,'FM990.99'), to_char(7,'000'), to_char(12345,'999'), to_char(0,'99'), to_char(0.1,'9.9')
select to_timestamp('2024-01-02 03:04','YYYY-MM-DD HH24:MI'), to_timestamp(1700000000), to_date('02/01/2024','DD/MM/YYYY')
select '{"bb":1,"a":[1.50,1e3,{"z":null,"10":"x, y: \"q\""}], "c" : true}'::jsonb, '"a"'::jsonb, ' 12 '::jsonb, '{}'::jsonb, '[ ]'::jsonb, '{"b":1, "a":2}'::json
select '{"a":1,"b":2}'::jsonb='{"b":2,"a":1}', '{"b":1,"a":2}'::json::jsonb, '{"b":1,"a":2}'::jsonb::text, '5'::jsonb::int
select '[1,]'::json
select 'NaN'::jsonb
select j->'a', j->>'a', j->'a'->>'b', j#>'{c,1}', j#>>'{c,0}', j->'c'->-1, j->'c'->'0', j->>'n', j->'n', j->'x', j->>'a/b', j->0 from (values ('{"a":{"b":"x","c":[1,2]},"c":["p",2],"n":null,"a/b":1}'::jsonb)) t(j)
select j->k, jsonb_extract_path_text(j,'a','b'), jsonb_typeof(j->k), jsonb_array_length(j->'c') from (values ('{"a":{"b":"x"},"c":[]}'::jsonb,'a')) t(j,k)
select '{"a":1,"b":2}'::jsonb @> '{"a":1}', '{"x":{"a":1}}'::jsonb @> '{"a":1}', '[1,2,[3]]'::jsonb @> '[2]', '[1,[3]]'::jsonb @> '[3]', '["a"]'::jsonb @> '"a"', '{"a":1}' <@ '{"a":1,"b":2}'::jsonb
select '{"a":1}'::jsonb ? 'a', '["a",1]'::jsonb ? 'a', '{"a":1}'::jsonb ?| array['x','a'], '{"a":1}'::jsonb ?& array['x','a']
select '{"a":1,"b":2}'::jsonb || '{"b":3,"c":[1,2]}', '[1]'::jsonb || '2', '{"a":1,"b":2}'::jsonb - 'a', '["a","b"]'::jsonb - 'a'
select json_build_object('a',1,'b',null,'c',array['x']), jsonb_build_object('bb',1.50,'a',timestamp '2024-01-02 03:04'), json_build_array(1,'a',true), to_json('a"b'::text), to_jsonb(array[1,2]), to_json(timestamptz '2024-01-02 03:04+00'), to_json(null::int)
select json_agg(x order by x desc), jsonb_agg(x) filter (where x>1), json_object_agg(x,x*2), jsonb_object_agg('k'||x,null::int), json_agg(x) filter (where false) from (values (1),(2)) t(x)
select * from jsonb_array_elements('[1,{"a":[1,2]},"x"]')
select e from json_array_elements_text('[1,"x",null]') e
select jsonb_object_keys('{"b":1,"a":2}')
select '{1,2,NULL}'::int[], '{}'::text[], '{ a b , "c,\"d" ,"NULL",null,""}'::text[], '{t,f}'::bool[], '{2024-01-02}'::date[], '{1.5}'::float8[], array['1','2']::int[], array[1,2]::text, array[]::int[]
select '{1,x}'::int[]
select '1,2'::int[]
select 2=any('{1,2}'), 3=any(array[1,null]), 3<>all(array[1,2]), 1=any(null::int[]), 1>all('{}'::int[]), 'a'=any(array['a']), array[1,2]='{1,2}'
select array[1,2]@>array[1], array[1]<@'{1,2}', array[1]&&array[2], array[1]||2, 0||array[1], array[1]||array[2], array[1]||null::int[], array['a']||'{b}'
select array_length(array[1,2],1), array_length('{}'::int[],1), cardinality('{}'::int[]), array_upper(array[1],1), array_position(array['a','b'],'b'), array_remove(array[1,2,1],1), array_append(array[1],2)
select array_to_string(array[1,null,2],','), array_to_string(array[true,null],'-','?'), array_to_string('{}'::int[],','), string_to_array('a,b',','), string_to_array('',','), (array[1,2,3])[2:3], (array[1])[-1], array(select 1)
select * from unnest(array['a','b']) with ordinality t(x,n)
select g, h from generate_series(1,2) g, generate_series(1::bigint,g) h order by 1,2
select * from generate_series(5,6) with ordinality
select a::inet, a::inet::text, host(a::inet), masklen(a::inet), network(a::inet), broadcast(a::inet), netmask(a::inet), hostmask(a::inet), family(a::inet) from (values ('10.1.2.3'),('10.1.2.3/13'),('0.0.0.0/0'),('::'),('::1'),('2001:DB8::/32'),('1:0:0:2:0:0:0:3/61'),('1:0:2:3:4:5:6:7'),('::ffff:1.2.3.4'),('fe80::')) t(a)
select a from (values ('10.1.0.0/16'::inet),('::1'),('10.0.0.0/8'),('9.255.0.1'),('10.1.0.0/8'),('10.0.0.1')) t(a) order by a
select a << '10.0.0.0/8', a <<= '10.0.0.0/8', a >> '10.1.1.1', a >>= '10.0.0.0/8', a && '10.1.0.0/16', a = '10.0.0.0/8', a > '9.0.0.0' from (values ('10.0.0.0/8'::inet),('10.9.1.1'),('11.0.0.1'),('a00::/8')) t(a)
select '10.1/16'::cidr, '10.0.0.1'::cidr, '10.1.2.3/8'::inet::cidr, set_masklen('10.1.2.3'::inet,16), set_masklen('10.1.2.0/24'::cidr,16), '10.0.0.255'::inet+1, '::ffff:ffff:ffff:ffff'::inet+1, '10.0.1.0'::inet-1, '10.0.1.0'::inet-'10.0.0.0'::inet, '10.1.2.3'::inet & '255.0.255.0', 'at '||'10.0.0.1'::inet
select min(a), max(a), array_agg(a order by a), count(distinct a), coalesce(null,min(a)), case when true then max(a) else '1.1.1.1' end, to_json(min(a)) from (values ('10.0.0.2'::inet),('9.0.0.1')) t(a)
select '1.1.1.1'::inet a union all select '2.2.2.2' order by 1
select '10.0.0.1/8'::cidr
select '10.0.0.256'::inet
select '1::2::3'::inet
select upper('10.0.0.1'::inet)
select '255.255.255.255'::inet+1
select pg_typeof(1)::text, pg_typeof(1.5)::text, pg_typeof(now())::text, pg_typeof('{}'::jsonb)::text, pg_typeof(1/2.0)::text, 'int4'::regtype::text, 23::regtype::text, 'pg_class'::regclass::oid, format_type(1043,9), format_type(1231,327686), to_regclass('nothing') is null
select 'nothing'::regclass
select '1'::int, 'a'::text::varchar, case when true then 1 end::text, array[1]::text[], (select 1 as a), 1::numeric(5,2), date '2024-01-01', num_nulls(1,null), current_schema
select (1,null)<(1,2), (1,null)<(2,2), (1,2)<=(1,2), (2,1)>(1,5), (1,null) in ((1,null)), (1,2) in ((3,4),(1,2)), (1,2) not in ((1,null)), (1,'a')<>(1,'b')
select sum(x), avg(x), sum(x) filter (where false), corr(1,1), 0.1234567890123::numeric from (values (interval '1 mon 1 s'),(interval '1 mon 4 days 2 s')) t(x)
select (19.99/2)::numeric(10,2), round(4.35/10,2), to_char(4.35/10,'0.00'), round(0.3/0.2), trunc(19.99/0.01), 0.30/0.1=3, 0.3/0.1 in (3,4), (0.3/0.2)::int
select avg(x)::numeric(10,2), round(avg(x),2), avg(x)>=1.005, ceil(count(*)/2.0)::text, trunc(max(x)/3,2)::text, round(max(x),4)::text from (values (1.00),(1.01)) t(x)
select 1.1::real::numeric, 1.005::float8::numeric(10,2), '1e-12'::numeric, 1e9*'1.2345e-7'::numeric, '{0.0000000001}'::numeric[], 0.000123456::numeric='0.0001234561'
select 50000000.00::numeric(12,2)*1500.123456::numeric(12,6), 50000000.00::numeric(12,2)*2000000000, 1.1::real=1.1, 1.1::real>1.1, 1.1::real='1.1'
select '2024-01-01 10:00:00 PM'::timestamp, '12:30:00 AM'::time, '01-02-03'::date, 'Jan 5 2026'::date, '2024-07-02 10:00 PST'::timestamptz, 'Fri Jun 06 07:37:00 PDT 2003'::timestamptz, '2026-01-05 09:00:00.0000006'::timestamp, timestamp '2024-01-01 22:00'='2024-01-01 10:00 pm', '2026-01-05 09:30+02'::timestamptz
select t at time zone 'BST', t at time zone 'CET', t at time zone 'EDT', t at time zone 'utc', t::timestamp at time zone 'PST', t::date at time zone 'Asia/Tokyo', timezone('Europe/Paris',t), t at time zone z, t::time from (values (timestamptz '2024-07-02 12:00+00','Asia/Tokyo')) v(t,z)
select timestamptz '2024-03-10 12:00+00'-timestamptz '2024-03-08 13:00+00', timestamptz '2024-03-08 13:00+00'-timestamp '2024-03-10 12:00', time '10:00'-time '12:30', date '2024-03-10'-timestamp '2024-03-09 12:00', time '10:00'-interval '1 hour', timestamptz '2024-03-10 12:00+00'-interval '1 hour', date_trunc('century',timestamp '2024-03-05'), date_trunc('hour',timestamptz '2024-11-03 05:30+00')
select to_date('05 Dec 2000','DD Mon YYYY'), to_timestamp('2024-01-02T03:04:05.678 PM','YYYY-MM-DD"T"HH12:MI:SS.MS AM'), to_timestamp(1.5), to_char(timestamp '2024-03-05 01:02:03','SSSSS')
select 1 union all select '10' union all select 2 order by 1
select string_agg(distinct q::text,','), array_agg(distinct q), trim(' a '), regexp_replace(E'a\nb','a.*',''), regexp_replace('aAa','a','x','gi'), ('{"a":2.5}'::jsonb->'a')::int from (values (3),(1),(2),(10),(1)) t(q)
select x::timestamp from (values ('2024-01-01 10:00:00.1234'),(null)) t(x)
select string_agg(v, s), string_agg(v, s order by n desc), string_agg(v, s) filter (where n > 1), string_agg(v, s) filter (where v is null), string_agg(v, s) filter (where n > 9) from (values (1,'a','-'),(2,null,'+'),(3,'b',null),(4,'','*'),(5,'c','é')) t(n,v,s)
select string_agg(distinct v, s), string_agg(distinct v, s order by v desc), string_agg(distinct v, s order by s) from (values ('b','-'),('a','+'),('b','-'),('b',null),('b',null),('a','*')) t(v,s)
select string_agg(v, case when n % 2 = 0 then ',' else ';' end) over (order by n rows 2 preceding), string_agg(v, (select '/')) over () from (values (1,'a'),(2,'b'),(3,null),(4,'d')) t(n,v) order by n
select string_agg(distinct v, v order by n) from (values (1,'a')) t(n,v)
SELECT g, i > 1 AS big, count(*) FROM (VALUES (1, 1), (1, 2), (2, NULL)) AS t (g, i) GROUP BY ROLLUP (g, i > 1) ORDER BY 1, 2, 3
SELECT i IS NULL AS a, g = 1 AND i IN (1, 3) AS b, grouping(i IS NULL), count(*) FROM (VALUES (1, 1), (1, 2), (2, NULL)) AS t (g, i) GROUP BY CUBE (i IS NULL, g = 1 AND i IN (1, 3)) ORDER BY 1, 2, 3, 4
SELECT g, NOT i BETWEEN 2 AND 3 AS b, count(*) FROM (VALUES (1, 1), (1, 2), (2, NULL)) AS t (g, i) GROUP BY GROUPING SETS (NOT i BETWEEN 2 AND 3, (g, NOT i BETWEEN 2 AND 3), ROLLUP (g), ()) ORDER BY 1, 2, 3
