SELECT name, count(*), sum(amount), avg(amount)*2, total(amount)+1, -total(amount), round(100.0*count(amount)/count(*), 1)
FROM r1 GROUP BY 1 HAVING count(*)>1 ORDER BY sum(amount)/2.0 DESC, 1 LIMIT 1+2 OFFSET 1;

SELECT -amount*2+1, 10-(amount-3)-2, 2*(3+amount)*-4, 7%4*2+1, 1+2*3-4/2.0, 1||2+3, 2*3||4, 1<<2+1, +amount, (name), 1e2+.5, 0x10+1
FROM r1 WHERE amount IS NOT NULL AND NOT amount<30 ORDER BY amount

SELECT "name" AS "a ""b""", [amount] + 1 'c d', `at`, "amount"*2, 'it''s / "x" é' || name, -- a / comment's
  amount /* one */ + /* two */ 1 FROM "r1" WHERE"name"='n1'AND(amount+1)>2 ORDER BY"amount"

SELECT json_extract(details,'$.tags'), json_extract(details,'$.tags[1]'), details->'$.tags[0]', details->>'qty'*2,
  coalesce(details->>'$.none',0)+1, json_array_length(details,'$.tags'), json_object('a',json_extract(details,'$.tags')),
  details->'tags'->>0, json_extract(details,'$.tags[#-1]') FROM r1 ORDER BY at

SELECT t.value tag, count(DISTINCT name) n, sum(DISTINCT amount) s, length(group_concat(DISTINCT name)) a,
  length(group_concat(name,'; ')) b FROM r1, json_each(r1.details,'$.tags') AS t WHERE t.key=1 GROUP BY tag

SELECT date(at,'start of month','+1 month','-1 day') d, strftime('%Y-%W',at) w, time(at) t, substr(at,1,7) m,
  CAST(julianday('2026-06-01')-julianday(at) AS INTEGER) age, (julianday(at)-julianday(date(at)))*24 hours,
  'Q'||CAST((strftime('%m',at)+2)/3 AS INT) q, CAST(at AS DATE) y, CAST(amount AS DECIMAL(10,2)) n FROM r1
WHERE at>='2026-01-04' AND at<'2026-03-09' AND strftime('%m',at) IN ('01','03') AND strftime('%Y',at)='2026' ORDER BY at

SELECT at, amount-lag(amount,1,0) OVER w change, rank() OVER (ORDER BY amount DESC NULLS LAST) place, ntile(4) OVER w tile,
  avg(amount) OVER (ORDER BY at ROWS BETWEEN 2 PRECEDING AND CURRENT ROW) mean, total(amount) OVER w so_far,
  100*amount/sum(amount) OVER () share FROM r1 WINDOW w AS (ORDER BY at) ORDER BY at

SELECT at, sum(amount) OVER (ORDER BY at ROWS BETWEEN 1 FOLLOWING AND 2 FOLLOWING) a FROM r1 ORDER BY at

SELECT at, total(amount) FILTER (WHERE name='n3') OVER (ORDER BY at) a FROM r1 ORDER BY at

SELECT at, sum(amount) OVER (ORDER BY at ROWS UNBOUNDED PRECEDING EXCLUDE CURRENT ROW) a FROM r1 ORDER BY at

WITH RECURSIVE months(m) AS (SELECT '2025-12-01' UNION ALL SELECT date(m,'+1 month') FROM months WHERE m<'2026-04-01'),
  sums AS MATERIALIZED (SELECT strftime('%Y-%m',at) month, sum(amount) s FROM r1 GROUP BY month)
SELECT m, coalesce(s,0) s FROM months LEFT JOIN sums ON month=strftime('%Y-%m',m) ORDER BY m

SELECT CASE WHEN amount<50 THEN 'low' WHEN amount BETWEEN 50 AND 50*2 THEN 'mid' ELSE 'high' END band,
  iif(amount>0,1,0)+max(1,2) a, CASE name WHEN 'n1' THEN 1 END b, printf('%.2f',amount) c, nullif(amount,25) d,
  name LIKE 'N_' ESCAPE '!' e, name GLOB 'n[12]' f, amount IS 25 g, amount NOT IN (25,-1) h, amount IN (25,NULL) i,
  amount ISNULL j, amount IS NULL=0 k, name='N1' COLLATE BINARY l, (name,amount)=('n1',12.5) m, name IN () n,
  amount>1=TRUE o, replace(trim(upper(name),'N'),'1','x') p, instr(name,'1')>0 q, amount NOT BETWEEN 20 AND 60 r FROM r1 ORDER BY at

SELECT a.at, (SELECT count(*) FROM r1 b WHERE b.at<a.at AND b.name=a.name)+1 nth FROM r1 a
WHERE EXISTS (SELECT 1 FROM r1 WHERE amount>a.amount) AND name NOT IN (SELECT name FROM r1 WHERE amount=25)
  AND amount>(SELECT avg(amount)/4 FROM r1) ORDER BY 1

SELECT name, sum(amount)*2 FROM r1 GROUP BY name UNION ALL SELECT 'all', sum(amount)*2 FROM r1
EXCEPT SELECT 'n0', 300 ORDER BY sum(amount)*2, name

WITH goals(name,goal) AS (VALUES ('n1',10*10),('n2',50))
SELECT * FROM (SELECT name, max(amount), sum(amount)+1 FROM r1 GROUP BY 1) JOIN goals USING (name) ORDER BY 1

SELECT DISTINCT a.name, b.name other FROM (r1 a JOIN r1 b ON a.amount=b.amount*2) CROSS JOIN (VALUES (1)) ORDER BY 1, 2

SELECT interval+1, date||text, "end"-start, value*count, range, key, year, "left", rows, if, percent, top
FROM (SELECT 1 interval, 'a' date, 'b' text, 5 "end", 2 start, 3 value, 4 count, 1 AS range, 1 key, 1 year, 1 "left",
  1 AS rows, 1 AS if, 1 AS percent, 1 top)
