-- Arithmetic that leaves the range, and values that are outside it already.
SELECT x * 10 FROM unnest('{1, 1e308}'::float8[]) x
SELECT x + x FROM unnest('{1e308}'::float8[]) x
SELECT x * x + 1 FROM unnest('{1e-308}'::float8[]) x
SELECT 1 / (x * 10) FROM unnest('{1e308}'::float8[]) x
SELECT x / 1e300::float8 FROM unnest('{1e-300}'::float8[]) x
SELECT x * x FROM unnest('{1e30}'::real[]) x
SELECT x * x FROM unnest('{1e-30}'::real[]) x
SELECT x / 0 FROM unnest('{1e308}'::float8[]) x
SELECT x * 2, x - x, 1 / x, x * 0, x - (x - 1) - 1 FROM unnest('{inf, -inf, nan, 1e300, 2.5, NULL}'::float8[]) x
SELECT 'nan'::float8 / 0 AS a, 1e30::real * 1e-30::real AS b, 1e30::real * 10000000000 AS c, 0.1::real + 0.2::real AS d
SELECT x * x + 1, sum(x * x) FROM unnest('{1, 2}'::float8[]) x GROUP BY x * x ORDER BY 1
-- Aggregates.
SELECT sum(x) FROM unnest('{1e308, 1e308}'::float8[]) x
SELECT sum(x) FROM unnest('{3e38, 3e38}'::real[]) x
SELECT sum(x) OVER (ROWS 1 PRECEDING) FROM unnest('{1e308, 1e308}'::float8[]) x
SELECT avg(x) FROM unnest('{1e200, 0}'::float8[]) x
SELECT stddev(x) FROM unnest('{1e200, -1e200}'::float8[]) x
SELECT covar_pop(x, 1) FROM unnest('{1e200, -1e200}'::float8[]) x
SELECT sum(x), avg(x), variance(x), stddev_pop(x) FROM unnest('{inf, 1}'::float8[]) x
SELECT var_pop(x), var_samp(x), stddev(x), stddev_pop(x) FROM unnest('{nan}'::float8[]) x
SELECT sum(x * x) FILTER (WHERE x < 9), sum(DISTINCT x) FROM unnest('{1e308, 1, 3}'::float8[]) x
SELECT corr(x, 1), corr(x, x), covar_samp(x, x), regr_slope(x, 1), regr_intercept(x, x), regr_r2(1, x) FROM unnest('{1, 3}'::float8[]) x
SELECT corr(x, x), covar_pop(x, 1), regr_sxx(x, 1), regr_syy(x, 1), regr_avgy(x, 1) FROM unnest('{inf, 3}'::float8[]) x
SELECT percentile_cont(1.5) WITHIN GROUP (ORDER BY x) FROM generate_series(1, 2) x
-- Casts.
SELECT '1e400'::float8
SELECT x::float8 FROM unnest('{1e-400}'::text[]) x
SELECT '1e40'::real
SELECT x::real FROM unnest('{1e-300}'::float8[]) x
SELECT x::float8 FROM unnest('{0e-400, 1e-320, " -inf", nan}'::text[]) x
-- Functions.
SELECT round(5), trunc(5), round(7) / 2 AS half, sign('nan'::float8), round(2.5::real), exp(0), exp('-inf'::float8)
SELECT exp(710)
SELECT exp(-746)
SELECT 2000 ^ 2000
SELECT 0.5::float8 ^ 2000
SELECT power(0, -1)
SELECT power(-3, 0.5::float8)
SELECT x ^ 0 AS a, 1 ^ x AS b, x ^ 3 AS c FROM unnest('{nan, -inf, 0}'::float8[]) x
SELECT asin(2)
SELECT acosh(0)
SELECT degrees(1e308::float8)
SELECT cot(0), degrees(1), radians(180), atand(1), atan2d(1, 1), asind(0.5), acosd(-0.5)
SELECT sind(x), cosd(x), tand(x), cotd(x) FROM unnest('{0, 30, 45, 90, 180, -270, 710}'::float8[]) x
SELECT width_bucket(0.3::float8, 0, 0.9, 3) AS a, width_bucket(0::float8, 10, 0, 3) AS b, width_bucket(5, ARRAY[1, 5, 9]) AS c
SELECT width_bucket(5::float8, 1, 1, 3)
SELECT width_bucket('nan'::float8, 0, 1, 3)
SELECT lag(x, 1, 0.5::float8) OVER (ORDER BY x), lead(x, 1, 5000000000) OVER (ORDER BY x), nullif(x, 2::float8) / 2 AS half FROM generate_series(1, 2) x
-- Integers.
SELECT 1 << 31 AS a, 1 << 32 AS b, -1 << 1 AS c, 8 >> 33 AS d, 1::bigint << 63 AS e, 1::smallint << 15 AS f, (-8)::smallint >> 17 AS g
SELECT -2147483648 AS least, gcd(12, 18), lcm(-4, 6::bigint), mod(7::smallint, 3::smallint)
SELECT -2147483648 - 1
SELECT -((-32768)::smallint)
SELECT gcd(-2147483648, 0)
SELECT lcm(2147483647, 2147483646)
SELECT grouping(x) FROM generate_series(1, 1) x GROUP BY ROLLUP (x) ORDER BY 1
SELECT percentile_cont(0.1) WITHIN GROUP (ORDER BY x DESC) AS a, percentile_cont(ARRAY[0.1, 1]) WITHIN GROUP (ORDER BY x DESC) FILTER (WHERE x < 4e9) AS b FROM unnest('{3000000000, 1, 0}'::bigint[]) x
select least(x, x), greatest(x, null), greatest(1, 2.5::real), least('NaN'::float8, 1), width_bucket(0.1::float8, 0.49999999999999994, 0, 5) from (values ('-0'::real)) t(x)
select - least('-9223372036854775808'::bigint, -12)
select ('32767'::smallint / '1'::smallint) + ('1'::smallint - '-1')
select g, sum(x), sum(x::real), avg(x), sum(distinct x), sum(x) filter (where x = 0), mode() within group (order by x), mode() within group (order by x::real) filter (where x = 0) from (values (1, '-0'::float8), (1, '-0'), (1, null), (2, '-0'), (2, '-0'), (2, 1), (2, -1), (3, 0)) t(g, x) group by g order by g
select i, sum(x) over (order by i) from (values (1, '-0'::float8), (2, null), (3, '-0'), (4, 0)) t(i, x) order by i
select x, count(*), percentile_disc(0.5) within group (order by x), min(x), max(x) from (values ('-0'::float8), ('-0')) t(x) group by x
select '3'::smallint = (('32767'::smallint / '1'::smallint) + ('1'::smallint - '-1'))
select x + 1 > 0 from (values (2147483647), (1)) t(x)
select x from (values (2147483647), (1)) t(x) where 4 = (x * 2)
select x - 1 between 0 and 5, x - 1 in (0, 1) from (values (-2147483648), (1)) t(x)
select x + 1 > 0, x + 1, count(*) from (values (-5), (1)) t(x) group by x + 1 having x + 1 <> 7 order by 2
