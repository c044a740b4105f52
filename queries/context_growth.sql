-- How fast does each conversation's prompt grow?
--
-- A fork's conversation includes the calls that it inherited.
--
-- param run run = NULL: Only this run.
-- param limit integer = 20: The most rows to give.
-- column run_id: The run.
-- column conversation: The conversation's number in it.
-- column calls: Model calls whose prompt size is known.
-- column first_tokens: The first prompt.
-- column last_tokens: The last prompt.
-- column peak_tokens: The largest prompt.
-- column growth_per_call: The mean change from one call to the next. NULL for a single call.
WITH ranked AS (
    SELECT run_id, conversation, input_tokens,
        row_number() OVER (PARTITION BY run_id, conversation ORDER BY step) AS place,
        count(*) OVER (PARTITION BY run_id, conversation) AS calls
    FROM model_calls WHERE input_tokens IS NOT NULL AND ($run IS NULL OR run_id = $run)
), ends AS (
    SELECT run_id, conversation, calls,
        max(CASE WHEN place = 1 THEN input_tokens END) AS first_tokens,
        max(CASE WHEN place = calls THEN input_tokens END) AS last_tokens,
        max(input_tokens) AS peak_tokens
    FROM ranked GROUP BY run_id, conversation, calls
)
SELECT run_id, conversation, calls, first_tokens, last_tokens, peak_tokens,
    round(CAST(last_tokens - first_tokens AS DOUBLE) / nullif(calls - 1, 0), 1) AS growth_per_call
FROM ends
ORDER BY peak_tokens DESC, run_id, conversation NULLS LAST
LIMIT $limit
