-- Numbers keep their digits.
select j->>'p', j->'p', j#>>'{q,0}', j||'{"r":0.10}', j-'q', (j->'p')::numeric(30,9), j->'q'->>-1, j['q'][0] from (values ('{"p":1234567890.123456789,"q":[1.50,123456789012345678901234567890123456789012]}'::jsonb)) t(j)
select '[1.50,1e3,-0,-0.00,1E+2,1.5e-3,1200e-2,0e5,0.0e-2,-12.5e1,1e40,1e-40,100,0.001]'::jsonb, '[1.50,1e3,-0]'::json->>1, '1e400'::json, length('1e131071'::jsonb::text)
select '1e131072'::jsonb
select '1e-16384'::jsonb
select '2.5'::jsonb::int, '-2.5'::jsonb::smallint, '2.4999999999999999999999'::jsonb::bigint, '9223372036854775807.4'::jsonb::bigint, '0.1'::jsonb::float8, '0.1'::jsonb::real, '1.255'::jsonb::numeric(5,2), 'true'::jsonb::boolean, null::jsonb::int
select '"1"'::jsonb::int
select 'null'::jsonb::numeric
select '1'::jsonb::boolean
select '32767.5'::jsonb::smallint
select '1'::json::int
select '"2024-01-02"'::jsonb::date
-- Keys, strings and spaces.
select '{"b":1,"aa":2,"b":3,"é":4,"":5,"\u0062":{"x":1,"x":2}}'::jsonb, '"\u00e9\/\u001F\b\ud83d\ude00\u007f\"\\"'::jsonb, '"\u0000"'::json, to_json(chr(31)||'\u001F'), to_jsonb(chr(11))
select j->'a', j->>'a', j->'b', j->>'c', j#>'{}', j#>'{b,x}', j#>>'{b,x,-1}', j->'é', json_typeof(j) from (values (' {"a":1,"b": { "x" : [ 1.0 , 1e2 ] },"a": [2 ,3],"c":"\u00e9\n","\u00e9":null} '::json)) t(j)
select '{"a":{"b":1},"a":2}'::json#>'{a,b}', '{"a":{"b":1},"a":2}'::jsonb#>'{a,b}', '{"a":{"b":1},"a":2}'::json->'a'->'b'
select '"\u0000"'::jsonb
select '{"a":"\u0000","b":1}'::json->'b'
select '"\ud800"'::jsonb
select '[01]'::json
select '{"a":1,}'::jsonb
select ''::jsonb
select x::jsonb from (values ('[1] 2')) t(x)
-- Indexes and paths.
select j->-1, j->-3, j->-4, j->3, j#>'{-1,-1}', j#>'{" +1"}', j#>'{"1 "}', j#>'{0,null}', j[-1][0], j['1'], j[null], j - -1, j-0, j-5, j#-'{-1,0}' from (values ('[1,"a",[2,3]]'::jsonb)) t(j)
select '1'::jsonb->0, '"a"'::jsonb->>-1, '1'::jsonb->1, '1'::json->0, '1'::jsonb#>'{0}', '{"0":1}'::jsonb->0, ('{"0":1}'::jsonb)[0], '"a"'::jsonb#>>'{}', 'null'::jsonb#>>'{}', jsonb_extract_path('[[1]]','0','-1')
select ('[1]'::jsonb)[1:2]
select ('[1]'::json)[0]
-- Containment and existence.
select a@>b, a<@b from (values ('[1.0,[2,3],{"a":[1,2]}]'::jsonb,'[[3],1,1,{"a":[2]}]'::jsonb),('[1,2]','1'),('1','[1]'),('1','1.00'),('{"a":[1]}','{"a":1}'),('[[1]]','[1]'),('{}','[]'),('[{}]','[]'),('[0.1234567890123456789]','[0.1234567890123456788]'),('[[1],[2]]','[[1,2]]'),('1',null)) t(a,b)
select j?'a', j?|'{x,a,null}', j?&'{a,null}', j?&'{}', j?|'{}', j?null, jsonb_exists(j,'1') from (values ('{"a":null}'::jsonb),('["a",1]'),('"a"'),('[["a"]]'),('1'),(null)) t(j)
-- Changes.
select a||b from (values ('{"a":1,"c":2}'::jsonb,'{"b":1.0,"a":null}'::jsonb),('{}','[]'),('1','2'),('[1]','{"a":1}'),('[[1]]','[[2]]'),('{}','null'),('1',null)) t(a,b)
select '["a",1,"a","1"]'::jsonb-'a', '{"a":1,"b":2,"c":3}'::jsonb-array['a',null,'c'], '[1]'::jsonb-null::text
select '1'::jsonb-'a'
select '{"a":1}'::jsonb-0
select jsonb_set(j,p,'0.50'), jsonb_set(j,p,'0',false), j#-p from (values ('{"a":[1,2],"bb":3}'::jsonb)) t(j), (values (1,'{a,-1}'::text[]),(2,'{a,9}'),(3,'{a,-9}'),(4,'{c}'),(5,'{c,d}'),(6,'{bb,x}'),(7,'{}'),(8,null)) u(n,p) order by n
select jsonb_insert('[1,2]','{1}','0'), jsonb_insert('[1,2]','{-1}','0',true), jsonb_insert('{"b":1}','{a}','[]')
select jsonb_insert('{"a":1}','{a}','0')
select jsonb_set('[1]','{a}','0')
select jsonb_set('[1]','{null}','0')
select jsonb_strip_nulls('{"a":null,"b":[null,{"c":null}],"d":1.0}'), jsonb_pretty('{"a":[1,{"b":[]}],"c":{}}'), jsonb_pretty('1'), jsonb_pretty('[]')
-- Sets, kinds and lengths.
select jsonb_typeof(j), json_typeof(j::json) from (values ('-1e400'::jsonb),('"a"'),('null'),('false'),('[]'),('{}'),(null)) t(j)
select jsonb_array_length('[1,[2,3]]'), json_array_length(' [ ] '), jsonb_array_length(null)
select jsonb_array_length('{}')
select json_array_elements('[1.50, {"a" : 1e3},null]'), json_array_elements_text('[1.50, "a\tb",null]'), jsonb_array_elements('[1e2,[1.0]]')
select jsonb_array_elements('1')
select jsonb_object_keys('{"bb":1,"c":2,"a":3,"c":4}'), json_object_keys('{"bb":1,"c":2,"\u0061":3,"c":4}')
select jsonb_object_keys('[]')
select * from jsonb_each('{"bb":1.50,"a":{"x":null},"c":null}')
select * from json_each_text('{"b":"x","a": [1, 2],"b":null}') with ordinality
select n, e.k, v->>'x' from (values (1,'{"a":{"x":1.10},"b":2}'::jsonb),(2,'{}'),(3,null)) t(n,j), jsonb_each(j) e(k,v) order by 1, 2
select key, value from (values ('{"a":"b"}'::jsonb)) t(j) cross join lateral jsonb_each_text(j)
select * from jsonb_each('[]')
-- Making JSON.
select to_jsonb(1234567890.123456789), to_jsonb('{"b":1,"b":1e1}'::json), json_build_object(true,1,1.50,2,timestamp '2024-01-02 03:04',3,'"',4), jsonb_build_object('a',1,'a',2.0), to_json(23::oid), to_json(array['{"a": 1}'::json])
select json_build_object(null,1)
select jsonb_build_object(null,1)
select json_build_object(array[1],1)
select json_object_agg(k,1) from (values (null::text)) t(k)
select jsonb_object_agg(k,1) from (values (null::text)) t(k)
select json_agg(distinct x), jsonb_agg(distinct x order by x desc), jsonb_object_agg('k',x order by n), json_agg(a order by n), jsonb_agg(a order by n) from (values (1,10,array[1]),(2,null,null),(3,2,array[2]),(4,10,'{}')) t(n,x,a)
select '{"a":1}'::jsonb || '{"b":2}' #- '{a}', '{"a":1,"b":2}'::jsonb #- '{a}' -> 'b'
select array_to_json(1)
-- jsonb compares by value.
select '1.0'::jsonb = '1', '{"a": [1.50]}'::jsonb = '{"a":[1.5]}', '"a"'::jsonb < '1', '[1,2]'::jsonb > '[9]', '{"p": 2.5}'::jsonb -> 'p' in ('2.50', '7'), ('2.5'::jsonb)::int, '1.50'::jsonb::numeric
select j from (values ('10'::jsonb), ('9'), ('"z"'), ('null'), ('true'), ('[1]'), ('{}')) t(j) order by j
select count(distinct j), jsonb_array_length(jsonb_agg(distinct j)), (select count(*) from (values ('1.000'::jsonb)) u(k) where k = j) from (values ('1'::jsonb)) t(j) group by j
select count(*), jsonb_array_length(jsonb_agg(distinct j)) from (values ('1'::jsonb), ('1.0'), ('2')) t(j) group by j order by j
select '1'::json = '1'::json
