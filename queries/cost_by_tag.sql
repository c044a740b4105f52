-- What did the runs with each value of a tag cost?
--
-- A run with several tags counts under each, so add up the rows of one key only.
--
-- param key text = NULL: Only this tag.
-- param limit integer = 20: The most rows to give.
-- column key: The tag.
-- column value: Its value.
-- column runs: Runs that have it.
-- column billed_usd: What they cost, or NULL if any price is unknown.
-- column priced_usd: What the runs with a known total cost.
SELECT t.key, t.value, count(*) AS runs,
    CASE WHEN count(r.billed_usd) = count(*) THEN round(sum(r.billed_usd), 9) END AS billed_usd,
    round(sum(r.billed_usd), 9) AS priced_usd
FROM tags t JOIN runs r ON r.run_id = t.run_id
WHERE $key IS NULL OR t.key = $key
GROUP BY t.key, t.value
ORDER BY priced_usd DESC NULLS LAST, t.key, t.value NULLS LAST
LIMIT $limit
