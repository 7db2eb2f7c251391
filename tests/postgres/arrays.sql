-- Subscripts and slices.
select a[0], a[1], a[3], a[4], a[-1], a[null], a['2'], a[1.5], a[2147483647], a[-1:2], a[0:0], a[2:], a[:2], a[:], a[2:-1], a[3:2], a[2:9], a[null:2], a[:-1], (a[2:3])[1] from (values (array[10,20,30]),('{}'),(null)) t(a)
select a[i], a[i:j], a[i+1:], a[:j-1] from (values (array['a','b',null])) t(a), (values (1,-2,2),(2,2,-1),(3,1,null),(4,null,1),(5,0,9)) u(n,i,j) order by n
select (array['10.0.0.1'::inet])[1], (array['{"a":1.0}'::jsonb])[1]->'a', (array['10.0.0.0/8'::cidr])[:1], (string_to_array('a,b',','))[2]
select ('abc'::text)[1]
select (array[1])[true]
-- Searching.
select array_position(a,1), array_position(a,null), array_position(a,1,2), array_position(a,1,-1), array_position(a,null,9), array_positions(a,1), array_positions(a,null) from (values (array[1,null,1]),('{}'),(null)) t(a)
select array_position(array[1],1,null)
select a@>b, a<@b, a&&b, a||b, a=b, a<b from (values (array[1,null],array[null::int]),(null,'{null}'),('{}','{}'),('{1,2}','{2,2}'),('{1}',null),('{null}','{null}'),('{1,null}','{1,2}'),(null,null)) t(a,b)
select array_remove(a,null), array_remove(a,1), array_replace(a,null,0), array_replace(a,1,null), array_append(a,null), array_prepend(0,a), array_dims(a), array_ndims(a), array_lower(a,1), array_upper(a,2) from (values (array[1,null,1]),('{}'),(null)) t(a)
select array_position(array['nan'::float8,0],'nan'), array_position(array[0::float8],'-0'), array['nan'::float8]@>array['nan'::float8], array[1,2]@>array[1], array_append(array[1],5000000000), array_position(array[1,2],2::bigint)
-- Cutting and splitting.
select trim_array(array[1,2,3],1), trim_array(array[1],1), trim_array(array[1],null), trim_array(null::int[],1)
select trim_array(array[1],2)
select string_to_array(s,d), string_to_array(s,d,'b'), string_to_array(s,d,null) from (values ('a,b,,',','),('a,b',''),('',null),('e'||chr(769)||'b',null),(null,','),('aaa','aa'),('b','')) t(s,d)
select string_to_table('a,b',',','a'), generate_subscripts(array[5,6,7],1,true)
-- Elements of jsonb are compared by value.
select array_position(a,'1'), array_positions(a,'1.00'), array_remove(a,'1'), array_replace(a,'1','0.0'), a@>'{1,2}', a&&'{2.0}' from (values ('{2,1.0,null}'::jsonb[])) t(a)
select coalesce(network(a), a), least(network(a), a), array[network(a), a] from (values ('2001:db8::1'::inet)) t(a)
-- A cast of ARRAY[...] is a cast of each element.
select (array[n, '1234.56'])::integer[] from (values (2.5)) t(n)
select array[1, 'a', true]::text[], array[2.5::float8, 2.5]::integer[], array[1.005, '2']::numeric(4, 2)[], array['abc', null]::varchar(2)[], array[]::integer[]
