-- How much of each model's prompts came from the provider's cache?
--
-- param run run = NULL: Only this run.
-- column model: The model.
-- column calls: Calls made.
-- column reported: Those that said how much was cached. The other columns cover only these.
-- column input_tokens: Prompt tokens.
-- column cached_tokens: Those read from the cache.
-- column hit_rate: From 0 to 1.
WITH totals AS (
    SELECT model, count(*) AS calls, count(input_tokens + cached_tokens) AS reported,
        sum(CASE WHEN cached_tokens IS NOT NULL THEN input_tokens END) AS input_tokens,
        sum(CASE WHEN input_tokens IS NOT NULL THEN cached_tokens END) AS cached_tokens
    FROM model_calls WHERE inherited = 0 AND ($run IS NULL OR run_id = $run)
    GROUP BY model
)
SELECT model, calls, reported, input_tokens, cached_tokens,
    round(CAST(cached_tokens AS DOUBLE) / nullif(input_tokens, 0), 4) AS hit_rate
FROM totals
ORDER BY input_tokens DESC NULLS LAST, model NULLS LAST
