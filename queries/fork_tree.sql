-- Which runs were forked from which?
--
-- Each fork follows its parent, oldest first. One whose parent is gone starts a tree of its own.
--
-- param run run = NULL: Only the tree that holds this run.
-- column tree: The run's name, or else its id, indented by its depth.
-- column run_id: The run.
-- column parent_run_id: The run that it came from.
-- column depth: 0 for the root.
-- column forked_at: The step at which it left its parent.
-- column status: How it ended.
-- column billed_usd: What it really paid.
WITH RECURSIVE nodes AS (
    SELECT run_id, parent_run_id,
        CAST(1000000000 + row_number() OVER (ORDER BY started_at NULLS LAST, run_id) AS VARCHAR)
            AS place
    FROM runs
), walk (run_id, root, depth, indent, path) AS (
    SELECT run_id, run_id, 0, CAST('' AS VARCHAR), place FROM nodes
    WHERE parent_run_id IS NULL OR parent_run_id NOT IN (SELECT run_id FROM nodes)
    UNION ALL
    SELECT n.run_id, w.root, w.depth + 1, w.indent || '| ', w.path || n.place
    FROM walk w JOIN nodes n ON n.parent_run_id = w.run_id
)
SELECT w.indent || coalesce(r.name, r.run_id) AS tree, r.run_id, r.parent_run_id, w.depth,
    r.forked_at, r.status, r.billed_usd
FROM walk w JOIN runs r ON r.run_id = w.run_id
WHERE w.root IN (
    SELECT t.root FROM walk t JOIN nodes n ON n.run_id = t.run_id
    WHERE t.run_id = $run OR ($run IS NULL AND n.parent_run_id IS NOT NULL))
ORDER BY w.path
