-- Regular expressions: classes, escapes and flags
select 'münchen' ~ '^\w+$', 'łódź' ~ '^[[:alpha:]]+$', '٣' ~ '\d', chr(8195) ~ '\s', chr(160) ~ '\s', chr(11) ~ '\s', '«' ~ '[[:punct:]]', 'É' ~ '[[:upper:]]', 'é' ~* '[[:upper:]]'
select 'a b' ~ 'a\b', E'a\b' ~ 'a\b', 'a\' ~ 'a\B', 'é b' ~ 'é\y', 'éb' ~ '\mb', 'bé' ~ 'b\M', 'bé' ~ 'b\Y', E'a\n' ~ 'a\Z', 'ab' ~ '\Aa', 'a' ~ '\x61', 'a' ~ '\141', 'a{' ~ 'a{'
select E'a\nb' ~ 'a.b', E'a\nb' ~ '(?n)a.b', E'a\nb' ~ '^b', E'a\nb' ~ '(?n)^b', 'ab' ~ '(?x) a b # c', 'a.' ~ '***=a.', 'É' ~* 'é', chr(8490) ~* 'k', 'ς' ~* 'σ', 'A' !~* 'a', 'a' ~ null
select 'ab' ~ 'a(?=b)', 'ab' ~ 'a(?!b)', 'ab' ~ '(?<=a+)b', 'ab' ~ '(?<!x|a)b', 'ab' ~ ('^' || 'a'), 'ab' ~ any(array['x', 'b$']), regexp_like('A', 'a', 'i'), repeat('é', 255) ~ '^\w{255}$'
select 'a' ~ '\q'
select 'a' ~ '[b-a]'
select 'a' ~ 'a{256}'
select 'a' ~ '\pL'
select regexp_match('a', 'a', 'g')
-- The longest match, and its groups
select substring('250ms' from '\d+(m|ms|s)'), substring('abcd' from 'a|ab|abc'), substring('foo' from '(x)?foo'), substring('a #łódź' from '#(\w+)'), substring('ab' from 'x')
select regexp_match('abcd', '(a|ab)(c|bcd)(d*)'), regexp_match('abc01234xyz', '(.*?)(\d+)(.*)'), regexp_match('abc01234xyz', '(?:(.*?)(\d+)(.*)){1,1}'), regexp_match('abab', '(a|b)*'), regexp_match('b', '(a*)*b'), regexp_match('aaa', '(a*)+'), regexp_match('ab', '(?:(a)|(b))+')
select regexp_matches('k=1, é=22, x', '(\w)(?:=(\d+))?', 'g')
select regexp_replace('abc', 'b*', 'X', 'g'), regexp_replace('abc', '(b)', '[\&\1\2\\\0\x]'), regexp_replace('abc', '(b|x)', '[\&\1\2\\\0\x]'), regexp_replace('é é', '\m', '>', 'g'), regexp_replace('aaaa', 'a', 'X', 2, 2), regexp_replace(E'a\nb', '^', '>', 'gn'), regexp_replace('a', 'a', null)
select regexp_split_to_array('abc', ''), regexp_split_to_array(' a  b ', '\s*'), regexp_split_to_array(' a  b ', '\s+'), regexp_split_to_array('aab', '^a'), regexp_split_to_array('', ','), regexp_split_to_array('aXb', 'x', 'i')
select regexp_count('abc', 'x*'), regexp_count('aaa', 'a', 2), regexp_substr('a1 é22', '\w(\d+)', 1, 2, '', 1), regexp_instr('é1é2', '\d', 1, 2), regexp_instr('é1é2', '\d', 1, 2, 1), regexp_instr('a', 'x')
select t ~ p, t ~* p, regexp_replace(t, p, '<\&\1>', 'g'), regexp_count(t, p) from (values ('Café 1', '^\w+'), ('a-b', '([^\s-])'), ('AB', 'b$'), (null, 'a'), ('a', null)) v(t, p)
select t ~ p, t similar to p from (values ('ms', 'm|ms'), ('é1', '[[:alpha:]]_'), ('a.c', 'a.%'), ('', '')) v(t, p)
-- LIKE and SIMILAR TO
select 'abc' similar to '%(b|d)%', 'a%' similar to 'a#%' escape '#', '_' similar to '[]_]', 'é' similar to '\w', 'ab' not similar to 'a|b', substring('foobar' from '%#"o_b#"%' for '#'), substring('foobar' similar 'f#"o*#"%' escape '#')
select 'a%' like 'aé%' escape 'é', 'a\' like 'a\' escape '', '%' like '%%' escape '%', 'a' like 'a\', 'ß' ilike 'ẞ', 'É' not ilike 'é', 'a_' ilike 'AX_' escape 'X', 'a' like 'a' escape null
select 'ab' like 'a\'
select 'a' like 'a' escape 'ab'
-- char(n)
select c like 'a', c like 'a  ', c ~ ' $', c similar to 'a__', c like any(array['% ']), octet_length(c), c = 'a '::varchar, c = 'a '::text, coalesce(c, 'xyz'), coalesce(null::text, c), c::varchar from (values ('a'::char(3))) v(c)
select 'abc'::"char", length(repeat('a', 70)::name::text)
-- Functions
select upper('große ẞ0 ǆ'), lower('İẞ'), initcap('ßa éCOLE o''neil a_b ǆa'), initcap(''), reverse('e' || chr(769) || '🥝'), reverse(E'a\r\n')
select trim(chr(160) || 'a '), ltrim(' ' || chr(8195) || 'a'), rtrim('a' || chr(160)), trim(leading 'xy' from 'yxa'), btrim('a', ''), E'\v', array[chr(11)], array[chr(11)]::text, array_to_string(array['a'], null)
select split_part('abc', '', 1), split_part('abc', '', 2), split_part('abc', '', -1), split_part('a,b,c', ',', -2), split_part('a', null, 1), string_to_array('a,,b', ',', ''), string_to_array('ab', null)
select split_part('a', ',', 0)
select substr('hello', -1, 4), substr('hello', 0), substr('hello', '2'), substring('hello' for 2), substring('a' from null::int), overlay('hello' placing 'X' from 2 for -1), overlay('abc' placing 'é' from 5), lpad('abc', 5, ''), rpad('abc', -1), repeat('a', -1)
select substr('hello', 2, -1)
select overlay('a' placing 'b' from 0)
select chr(0)
select quote_ident('between'), quote_ident('a$'), quote_literal('a\b'), quote_literal(12), quote_nullable(null), format('%s|%-3s|%L|%1$I|%%', 'A', 1, null), format(null)
select format('%I', null)
select substring('\x00ff41'::bytea from 0 for 3), position('\x41'::bytea in '\x041041'), btrim('\x00ff00'::bytea, '\x00'), overlay('\x000102'::bytea placing '\xff' from 2), get_byte('\x00ff', 1), encode(repeat('a', 57)::bytea, 'base64')
select get_byte('\x00', 1)
select decode('abc', 'hex')
-- The text of floats
select x, x::text, array[x], array[x]::text, concat(x), to_json(x) from unnest('{1e15,1e14,1e23,0.00001,-0,NaN,-Infinity,null}'::float8[]) v(x)
select x, x::text, array[x]::text, to_json(x) from (values (1e6::real), (100000::real), (400678.625::real), (0.1::real), (9e9::real)) v(x)
SELECT 'a'::text || '\x41'::bytea AS a, '\x41'::bytea || 'a'::varchar AS b, '\x41'::bytea || 'a' AS c, 'a '::char(3) || '\x00'::bytea AS d, NULL::text || '\x41'::bytea AS e
SELECT x || b AS a, b || x AS b, b || b AS c, b || NULL AS d, b || upper('a') AS e FROM (VALUES ('ab'::bytea, 'c'::text)) AS t (b, x)
SELECT 1 || '\x41'::bytea
