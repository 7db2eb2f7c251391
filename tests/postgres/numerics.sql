-- Constants, and the four operations.
select 1.50, 1., .5, 1e3, 1.5e-3, 1e40, 0.000000000000000000000000000000000000000001, 9223372036854775808, -9223372036854775808, -0.0
select '1.50'::numeric, ' 1e2 '::numeric, 'NaN'::numeric, '-inf'::numeric, '1e-50'::numeric, 5::numeric, '0.5'::numeric(2,2)::text
select 10 / 100.0 + 20 / 100.0 - 30 / 100.0, 1 / 3.0, 2 / 3.0, 1e20 / 3, 1 / 3e20, 19.99 / 2, 0 / 7.0, -7.5 % 2, 7 % 2.25
select 19.99::numeric(12,2) * 12 * (1 - 0.05::numeric(4,2)) * (1 + 0.0825::numeric(6,4)), 3000.5::numeric(38,18) * 2.5::numeric(38,18)
select 999999999999999999::numeric(18,0) + 1, 9999999999.99::numeric(12,2) * 2147483647, 99999999999999999999999999999999999999 + 1
select -(1 / 3.0), abs(-1 / 3.0), sign(-1 / 3.0), sign(0.0), -'inf'::numeric, 'inf'::numeric - 'inf', 1 / 'inf'::numeric, 5.5 % 'inf'::numeric
select 1.0 / 0
select 1.0 % 0
select 'x'::numeric
select 1 / 3.0 + 1::float8, 0.1 * 3::real, 1234567890123456789.123456789::float8, (1 / 3.0)::real, 0.1::float8::numeric, 1e100::float8::numeric, 0.1::real::numeric
-- Rounding and casts.
select round(2.5), round(-2.5), round(9.995, 2), round(1.5, 4), round(1234.5, -2), round(19.99 / 2, 2), round(5, 2), round(1 / 3.0, 30), round(99.5, -2)
select trunc(-1.99), trunc(1.999, 2), trunc(2 / 3.0, 3), ceil(-1.5), ceil(9.1), floor(-9.1), floor(7 / 2.0), ceiling(7 / 2.0), round(1.5, null)
select round(x, n) from (values (1.255, 2), (1.255, 0), (155, -1)) t(x, n)
select (5 / 2.0)::int, (-5 / 2.0)::smallint, (1e18 / 1)::bigint, (2 / 3.0)::numeric(5,2), (2 / 3.0)::text, 2.675::float8::numeric(5,2), '1e1'::text::numeric(4,1)
select (1e10 / 1)::int
select (1000 / 1.0)::numeric(5,2)
select 'NaN'::numeric::int
select (1 / 3.0)::boolean
select scale(1.500), min_scale(1.500), trim_scale(1.500), scale(1 / 3.0), div(7.5, 2), div(7, 2), mod(7.5, 2), gcd(1.5, 2.25), lcm(1.5, 2.25)
select width_bucket(5.35, 0.024, 10.06, 5), width_bucket(0.3, 0, 0.9, 3), width_bucket(1.0, 10, 0, 5), to_char(2 / 3.0, '0.000'), to_json(1 / 4.0), array[1.5, 2.25, 3]
-- Powers.
select 2.0 ^ 10, 1.05 ^ 30, power(100, 0.5), power(2.0, -2), sqrt(2.0), sqrt(1e20), exp(1.0), ln(2.0), ln(1.0001), log(100.0), log(2, 8), log10(2.0), 2 ^ 3, sin(1 / 2.0)
select sqrt(-1.0)
select ln(0.0)
select 0.0 ^ -1
-- Values keep their own scales.
select x from (values (1.5), (2.25), (3), (null)) t(x)
select 1.0 union all select 2.50 union all select 3 order by 1 desc
select case when x > 1 then 1.50 else 0 end, coalesce(y, 0), greatest(1.0, 1.00, y), least(1.00, 1.0), nullif(y, 2.5), nullif(x, 1.0) from (values (1, null), (2, 2.50)) t(x, y)
select nullif(x, 1), case x when 1 then 'one' end, lag(x, 1, 0) over (order by x) from (values (1.0), (2.55)) t(x)
with recursive r(n, x) as (select 1, 1.00 union all select n + 1, x * 1.05 from r where n < 4) select * from r
-- They compare by value.
select x = 1, x <> 1.000, x < 1.5, x in (1, 2), x between 1.00 and 1, x is distinct from 1, x = any(array[1.000, 5]), x > all('{0.5,1}'), x = 1::float8 from (values (1.0), (1.00), (2), (-1.5), ('NaN')) t(x)
select x in (select 1.000 union select 7), x = any(select 2), (x, 1) in (select 1, 1.0), 1 in (select x) from (values (1.0), (2.00)) t(x)
select 0.1::numeric(38,37) < 100000000000::bigint, 12345678901234567890123456789012345678 > 0.5, array[1.0, 2] = array[1.00, 2.0]
select x, k from (values (1.00, 1), (1.0, 2), (-2, 3), (-10.5, 4), (0, 5), (1e30, 6), ('-inf', 7), (-2.01, 8), (0.001, 9)) t(x, k) order by x, k
select trim_scale(x), count(*) from (values (1.0), (1.00), (2), (null)) t(x) group by x having x is distinct from 2 order by x
select trim_scale(x), grouping(x) = 1, count(*) from (values (1.0), (1.00), (2)) t(x) group by rollup (x) order by 1
select count(*), count(distinct x), sum(distinct x) = 3, avg(distinct x) = 1.5, cardinality(array_agg(distinct x)), mode() within group (order by x) = 1 from (values (1.0), (1.00), (1), (2), (2)) t(x)
select count(*) from (select distinct x, 1 from (values (1.0), (1.00), (2)) t(x)) d
select k from (select distinct on (x) x, k from (values (1.00, 1), (1.0, 2), (2, 3)) t(x, k) order by x, k) d
select (select count(*) from (select 1.0 union select 1.00) u), (select count(*) from (select 1.0 intersect select 1.00) u), (select count(*) from (values (1.0), (1), (2) except all select 1.00) u)
select 1.0 union select 2.00 except select 2 order by 1
select k, rank() over (order by x), count(*) over (partition by x), count(*) over (order by x range between 0.5 preceding and current row) from (values (1.00, 1), (1.0, 2), (1.5, 3)) t(x, k) order by k
select * from (values (1.0), (2.55)) a(x) join (values (1.000), (3)) b(x) using (x)
-- Aggregates.
select sum(x), avg(x), min(x), max(x), variance(x), var_pop(x), stddev(x), stddev_pop(x) from (values (1.5), (2.25), (-10), (null)) t(x)
select avg(x), variance(x), stddev(x), avg(x::bigint), stddev_pop(x::bigint), avg(x * 0.5), var_samp(x * 0.5) from (values (1), (2), (2147483647)) t(x)
select sum(x), avg(x), variance(x), stddev_pop(x) from (values (1e40), (1e-40), (-3.5)) t(x)
select sum(x), avg(x), stddev(x), sum(x) filter (where x < 5) from (values (1.5), ('inf'), (2)) t(x)
select sum(x), avg(x), variance(x), var_pop(x), avg(k) from (values (1 / 3.0, 1)) t(x, k) where k = 2
select variance(x), var_pop(x), stddev_pop(x) from (values (1.50)) t(x)
select sum(x) over w, avg(x) filter (where k > 1) over w, stddev(k) over w from (values (1.5, 1), (2.25, 2), (3, 3)) t(x, k) window w as (order by k rows 1 preceding) order by k
select sum(sum(x)) over (), sum(x) / sum(k), percentile_cont(0.5) within group (order by x), percentile_disc(0.5) within group (order by x), corr(x, k) from (values (1.5, 1), (2.25, 2)) t(x, k)
select sum(x + 0 * random()::numeric(2,1)), array_agg(x order by x desc), string_agg(x::text, ',' order by x) from (values (1.5), (10.25), (9)) t(x)
select array_position(array[1.0, 2.00], 2), array_remove(array[1.0, 1.00, 3], 1), array[1.0, 2.00] @> array[2.0], jsonb_agg(distinct x) = '[1, 2]' from (values (1.0), (1), (2)) t(x)
select least(array[1.0, 2.50], array[1, 2.5]), greatest(null, '10'::jsonb, '9'), least(null, 2 / 3.0, 1), greatest(1.5, null)
select array_agg(distinct t::int), count(distinct t::numeric), string_agg(distinct t::int::text, ',') from (values ('1'), ('01'), ('2')) v(t)
select t, count(*) over (partition by t::int) from (values ('1'), ('01'), ('2')) v(t) order by t
select count(*) over (partition by t::int) from (values ('1'), ('x')) v(t)
select 46341::numeric(38, 18)::smallint
-- Whole queries.
select 1e3+1, 1e3-1e-1+2.5e1-.5, 1.5 in (values (1.5), (2)), 1.5::float8 in (values (1.5), (2)), (1.0, 'x') in (values (1.000, 'x'), (2, 'y'))
select x / 2 from (select 9 x) a join (select 9.0 x) b using (x)
select x / 2 from (select 9 x) a left join (select 9.0 x) b using (x)
select d from (select date '2025-01-01' d) a natural join (select timestamp '2025-01-01' d) b
select count(distinct (n, 1)), bool_and((n, 1) is not distinct from (1, 1)), array_agg(k order by (j, 1)) from (values (1.0, '10'::jsonb, 1), (1.00, '9', 2)) z(n, j, k)
select case when random() < 2 then j end from (values ('10'::jsonb, 1), ('9', 2)) z(j, k) order by 1, -k limit 1
select count(*) from (select distinct n + floor(random())::int from (values (1.0), (1.00)) z(n)) d
select 1::float8 in (select 1.00000000000000000001 except select 1), 1.0 in (select 1.00 union select 2.5 order by 1 limit 1)
select 1.00000000000000000001 union select 1.00000000000000000002 union all select 2::float8 order by 1
select count(*) over (order by n / 3 range 1 preceding) from (values (1.0), (2)) z(n) limit (select 7 / 4.0)
