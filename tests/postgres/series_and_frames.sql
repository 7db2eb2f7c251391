-- Series of numbers, RANGE frames, and operands that are not always computed.
select interval '2000000000 days' + interval '2000000000 days'
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select interval '2000000000 mons' + a * interval '1000000000 mons' from t
select interval '-2000000000 days' - interval '2000000000 days'
select generate_series(1.0,2.0,0.5)
select * from generate_series(1,2,0.25) with ordinality
select * from generate_series(1.5,4)
select * from generate_series(1,3,0)
select generate_series(1.0::float8,3)
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select k, generate_series(n,3) from t
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select k, sum(k) over (order by n range between 0.25 preceding and 0.5 following) from t order by k
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select k, sum(k) over (order by n/3 range between 0.25 preceding and current row) from t order by k
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select k, sum(k) over (order by n::numeric(5,1) range between 0.46 preceding and current row) from t order by k
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select k, sum(k) over (order by n range between '0.25' preceding and current row) from t order by k
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select k, sum(k) over (order by k range between 0.5 preceding and current row) from t order by k
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select k, sum(k) over (order by n range between -0.5 preceding and current row) from t order by k
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select k, a between 1 and 10/a from t order by k
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select k, a not between 1 and 10/a from t order by k
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select k from t where a between 1 and 10/a order by k
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select k from t where a not between 1 and 10/a order by k
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select k, a in (0, 10/a) from t order by k
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select k, a in (10/a, 0, 7) from t order by k
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select k from t where a in (k-1, 10/a) order by k
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select k from t where a not in (0, 10/a) order by k
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select k, lag(k,1,10/a) over (order by k desc) from t order by k
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select k, lead(k,1,10/a) over (order by k) from t order by k
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select k, lag(k,1,10/a) over (order by k) from t order by k
select var_pop(x) from unnest(array[1e308,-1e308]::float8[]) x
select var_pop(x) from unnest(array[1e308,1e308]::float8[]) x
select var_pop(x) from unnest(array[1e308]::float8[]) x
select generate_series(2.0,1,-0.25), generate_series(1.0,0.5)
select generate_series(1.0,null), generate_series(1.0,'2')
select generate_series(1.0,'NaN')
select generate_series(1.0,2,0.0)
select generate_series(1.0,2,'infinity')
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select generate_series(1,3,a) from t
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select k, generate_series(1,3,a+1) from t
select generate_series(3,1,-1), generate_series(1,3,'2'), generate_series(1,3,null)
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select k, g/3 from t, generate_series(n,3,0.75) g order by 1,2
select sum(g), count(distinct g) from generate_series(0,1,0.001) g
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select k, sum(k) over (order by k range '1' preceding) from t order by k
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select k, sum(k) over (order by n desc range 1 preceding) from t order by k
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select k, sum(k) over w from t window w as (order by n range 0.25 preceding) order by k
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select k, sum(k) over (w range 0.25 preceding) from t window w as (order by n) order by k
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select k, sum(k) over (order by k range 1.0 preceding) from t order by k
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select a between 1 and 10/a, count(*) from t group by 1 order by 1
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select n between 2 and 10.0/a, n in (1.50, 1.0/a), (k>1) between true and (10/a>1) from t order by k
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select lead(n,1,10/a) over (order by k), lead(k,null,10/a) over (order by k), lead(k::text,1,(10/a)::text) over (order by k) from t order by k
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select lead(sum(k),1,10/a) over (order by a) from t group by a order by a
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select a in (0, (select 10/a)), a between 1 and (select 10/a) from t order by k
WITH t (k, a, n) AS (VALUES (1, 0, 1.5), (2, 1, 2.0), (3, 2, 2.25)) select interval '1 day' + null, interval '1 day' + '2 h' + a*interval '1 mon' from t order by k
WITH t (k, a) AS (VALUES (1, 0), (2, 1), (3, 2)) select k from t where a between 1 and 10/a or k = 9 order by k
WITH t (k, a) AS (VALUES (1, 0), (2, 1), (3, 2)) select case when a between 1 and 10/a then k end from t order by k
WITH t (k, a) AS (VALUES (1, 0), (2, 1), (3, 2)) select count(*) filter (where a between 1 and 10/a) from t
