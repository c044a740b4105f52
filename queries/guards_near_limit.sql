-- Which guards tripped, or came close?
--
-- Each limit is judged as it last stood. One whose spend is unknown is listed too.
--
-- param run run = NULL: Only this run.
-- param threshold number = 0.8: The share of a budget that counts as close.
-- param limit integer = 20: The most rows to give.
-- column run_id: The run.
-- column guard: The guard's label.
-- column dimension: cost (USD), tokens, steps or time (seconds).
-- column spent: How much was spent.
-- column budget: The limit.
-- column used: The share of the budget that was spent.
-- column tripped: 1 if it stopped a step.
WITH readings AS (
    SELECT run_id, guard, dimension, spent, budget, ordinal, spent / nullif(budget, 0) AS share,
        max(tripped) OVER (PARTITION BY run_id, guard, instance, dimension) AS tripped,
        max(ordinal) OVER (PARTITION BY run_id, guard, instance, dimension) AS latest
    FROM guard_spend WHERE ($run IS NULL OR run_id = $run)
)
SELECT run_id, guard, dimension, round(spent, 9) AS spent, budget, round(share, 4) AS used, tripped
FROM readings
WHERE ordinal = latest AND (
    tripped = 1 OR round(share, 9) >= $threshold OR (spent IS NULL AND budget IS NOT NULL))
ORDER BY tripped DESC, used DESC NULLS LAST, run_id, ordinal, dimension
LIMIT $limit
