-- Bytes and encodings
select convert_to('é\', 'UTF8'), convert_to('', 'utf-8'), convert_to(null, 'UTF8'), convert_from('\xc3a9', 'UTF8'), convert_from('', 'unicode'), convert_to('a'::char(3), 'UTF8')
select convert_from(b, 'UTF8') from (values ('\x61'::bytea), ('\xff')) v(b)
select convert_from('\x6100', 'UTF8')
select encode(b, 'escape'), decode(encode(b, 'escape'), 'ESCAPE') from (values ('\x00015c277f80ff41'::bytea), (''), (null)) v(b)
select decode('\x41', 'escape')
select json_strip_nulls(j::json) from (values ('{"a": null, "b" : [null, {"c":null,"d":null}], "b": 1.0E3, "e":null}'), (' null '), ('{"\u00e9\/":"x ,\"a\":null\u001F", "n":{"a":null,"b":"{"}}'), ('["a", null]'), (null)) v(j)
-- Patterns that are not constants
select t ~ p, t !~* p, substring(t from p), regexp_match(t, p), regexp_replace(t, p, '<\1\&>', 'g'), regexp_split_to_array(t, p), regexp_count(t, p), regexp_substr(t, p, 1, 1, '', 1), regexp_instr(t, p) from (values (1, 'a ms', 'm|ms'), (2, 'é b', '\y(\w)'), (3, null, '('), (4, 'a', null), (5, 'msm', 'm|ms'), (6, 'ab', '(x)?(b)'), (7, 'ab', ''), (8, 'A', 'a')) v(n, t, p) order by n
select regexp_matches('a1b2', p, 'g') from (values ('(\w)(\d)')) v(p)
select 'a' ~ p from (values ('a'), ('(')) v(p)
select 'a%' similar to p, 'a%' similar to p escape '#', substring('a%' similar p escape '#') from (values ('a#%'), ('[]a]_'), ('#"a#"%'), (null)) v(p)
select 'ab' ~ any(a), 'ab' ~ all(a), 'ab' !~ any(a), 'ab' !~* all(a), not 'ab' ~ any(a) from (values ('{a,B}'::text[]), ('{}'), ('{x,null}'), (null)) v(a)
select 'ab' !~ any(array['a', 'x']), 'ab' !~ all(array['a', 'x']), 'ab' ~ any('{b}'), 'ab' !~~ any(array['a%', 'x']), 'a' !~~* 'A'
select 'a' ~ 'a' || 'b', 'a' !~ 'a' || 'b', 'a' || 'b' ~ 'ab', 'a' ~~ 'a' || 'b', array[1] @> array[1] || 'x'::text, array[1] || 2 @> array[2], 'a' !~ 'b' = true, 1 << 2 >> 1, '{"a":[1]}'::jsonb -> 'a' @> '1'
-- char(n) beside other text
select coalesce(c, 'n/a'), coalesce(c, 'x ') || '|', length(coalesce(c, 'x ')), octet_length(coalesce(c, 'x ')), coalesce(c, 'x ') = 'x', upper(coalesce(c, 'x ')), lower(coalesce(c, 'x ')), concat(coalesce(c, 'x '), '|'), coalesce(c, 'x ') like 'x ', coalesce(c, 'x   '), to_json(coalesce(c, 'x ')) from (values ('a'::char(4)), (null)) v(c)
select case when n = 1 then c else d end as e, case when n = 1 then c else 'x '::text end, greatest(c, d), least(c, d, null), array[c, d, 'x '], nullif(c, 'a '), lag(c, 1, 'x') over (order by n), c = 'a ', c in ('a ', 'z') from (values (1, 'a'::char(3), 'a'::char(2)), (2, 'b', 'c'::char(2))) v(n, c, d)
select 'a '::bpchar, 'a '::bpchar::text, 'a '::bpchar::char(3), 'a '::bpchar::varchar, 'a'::char(3)::bpchar, 'a '::text::bpchar, 'a '::bpchar = 'a  '::varchar, 'a '::bpchar = 'a '::text, md5('a '::bpchar), left('a '::bpchar, 2), regexp_replace('a '::bpchar, '$', '|'), '{"a "}'::bpchar[], '{"a "}'::bpchar[]::text[], 'a '::bpchar::bytea
select array_append(a, 'x '), a || a, array_position(a, 'a '), array_remove(a, 'a'), a @> '{"a "}', a = '{"a ",b}', 'a ' = any(a), coalesce(null, '{x}', a), (a || 'x '::bpchar)[3], array_to_string(a || 'x '::bpchar, '|') from (values ('{a,b}'::char(3)[])) v(a)
select c from (values ('b'::char(3)), (E'a\t'), ('a'::char(2)), ('long one')) v(c) order by c
select c::text, count(*) from (values ('a'::char(3)), ('a'), ('b ')) v(c) group by c order by c
select coalesce(c, 'n/a'), count(*) from (values ('a'::char(4)), (null), (null)) v(c) group by 1 order by 1
select count(distinct c), min(c)::text, max(c), string_agg(c, '|'), cardinality(array_agg(distinct c)), array_agg(c) from (values ('a'::char(3)), ('a'), (E'a\t')) v(c)
select c, count(*) over (partition by c) from (values (1, 'a'::char(3)), (2, 'a'), (3, 'b')) v(n, c) order by n
select count(*) from (select distinct c from (values ('a'::char(3)), ('a')) v(c)) d
select 'a'::char(3) union all select 'b'::char(2) union all select 'c ' order by 1
select c::text from (select 'a'::char(3) union select 'a'::char(2) union select 'b ') u(c) order by 1
select 'a'::char(3) intersect select 'a '::text
select 'a'::text union all select 'b '::bpchar order by 1
select a.c, b.c from (values ('a '::bpchar)) a(c) join (values ('a'::char(4))) b(c) using (c) where a.c in (select 'a   '::bpchar)
-- to_char of numbers
select to_char(x, 'S999'), to_char(x, '999.9S'), to_char(x, '999MI'), to_char(x, 'PL999'), to_char(x, 'SG0999'), to_char(x, '999PR'), to_char(x, 'FM9G999D99PR'), to_char(x, 'L999'), to_char(x, '99V99'), to_char(x, '"n=\""999 x'), to_char(x, '9.99EEEE'), to_char(x, '') from unnest('{0,-0.04,0.5,12.345,-485,9999.5,NaN,-Infinity,null}'::numeric[]) v(x)
select to_char(x, '999th'), to_char(x, 'FM999TH'), to_char(x, '990.00'), to_char(x, '9.9EEEE'), to_char(x::smallint, '9V9') from unnest('{1,2,3,11,12,21,113,-1}'::int[]) v(x)
select to_char(x, '990'), to_char(x, 'FM990.99'), to_char(x, '9.99999999999999999'), to_char(x::real, '999.99999'), to_char(x, '9.9EEEE') from unnest('{2.5,-0.001,0.1,123.456,NaN,Infinity,null}'::float8[]) v(x)
select to_char(1e45 + 0.5, '9999999999999999999999999999999999999999999999.9')
select to_char(1, 'S9MI')
select coalesce(c, 'x'), grouping(coalesce(c, 'x')) from (values ('a'::char(3))) v(c) group by 1
select 'a\b'::bytea
select '\xzz'::bytea
select substr(case when b then 'x'::char(4) else c end, 3, 12), substring(coalesce(c, 'xy') from 2 for 4), c not in (select 'a ') from (values (false, 'a'::char(5))) t(b, c)
