"""Made-up traces of agents in OTLP JSON, and what a store makes of them."""

import json

EPOCH = 1_750_000_000


def otlp_span(trace, number, parent, attributes, start=None, end=None, **more):
    start = number if start is None else start
    values = {
        key: {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}
        for key, value in attributes.items()
    }
    return {
        "traceId": f"{trace:032x}",
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": f"span {number}",
        "startTimeUnixNano": str((EPOCH + start) * 10**9),
        "endTimeUnixNano": str((EPOCH + (end or start + 1)) * 10**9),
        "attributes": [{"key": key, "value": value} for key, value in values.items()],
        **more,
    }


def export(spans):
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": "trips"}}]}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": spans}]}]}


def agent_trace(trace, chance):
    """With wrappers, sums, tools in tools and sub-agents. Children come first, as they end."""
    spans, numbers = [], iter(range(1, 10_000))

    def add(parent, attributes, inside=lambda number: None, **more):
        number = next(numbers)
        used = inside(number)
        attributes = attributes(used) if callable(attributes) else attributes
        spans.append(otlp_span(trace, number, parent, attributes, end=next(numbers), **more))
        return used

    def usage(tokens):
        return {"gen_ai.usage.input_tokens": tokens, "gen_ai.usage.output_tokens": tokens}

    def model(parent):
        tokens = chance.randint(1, 999)
        bare = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o"}
        said = {
            "gen_ai.input.messages": json.dumps([{"role": "user", "content": f"Q{tokens}"}]),
            "gen_ai.output.messages": json.dumps([{"role": "assistant", "content": f"A{tokens}"}]),
        }
        call = bare | said | usage(tokens)
        match chance.randrange(5):
            case 0:  # a framework's span around the SDK's
                add(parent, call, lambda outer: add(outer, call))
            case 1:  # only the outer one has the tokens
                add(parent, call, lambda outer: add(outer, bare | said))
            case 2:  # a plain span that repeats them
                add(parent, usage(tokens), lambda outer: add(outer, call))
            case _:
                add(parent, call)
        return tokens

    def tool(parent, depth):
        call = {"gen_ai.tool.name": f"tool{depth}", "gen_ai.tool.call.result": "done"}
        match chance.randrange(4 if depth < 2 else 2):
            case 0:
                add(parent, call, status={"code": 2, "message": "no answer"})
            case 1:
                add(parent, call, lambda outer: add(outer, call))
            case _:
                return add(parent, call, lambda outer: agent(outer, depth + 1))
        return 0

    def agent(parent, depth, **more):
        def work(number):
            return sum(model(number) + tool(number, depth) for _ in range(chance.randint(1, 2)))

        sums = chance.random() < 0.5
        named = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": f"agent{depth}"}
        return add(parent, lambda used: named | (usage(used) if sums else {}), work, **more)

    agent(None, 0, status={"code": chance.choice([1, 2]), "message": "gave up"})
    return spans


def in_parts(spans, chance):
    """In any order, with a third of them twice."""
    mixed = spans + chance.sample(spans, len(spans) // 3)
    chance.shuffle(mixed)
    while mixed:
        size = chance.randint(1, 6)
        yield mixed[:size]
        del mixed[:size]


def contents(rows):
    views = ("runs", "steps", "model_calls", "tool_calls", "messages", "tags")
    return {view: sorted(rows(f"SELECT * FROM {view}"), key=repr) for view in views}


def totals(rows):
    return rows("""
        SELECT run_id, status, error, input_tokens, output_tokens, round(cost_usd, 9),
            (SELECT count(*) FROM tool_calls t WHERE t.run_id = r.run_id),
            (SELECT count(*) FROM model_calls m WHERE m.run_id = r.run_id AND input_tokens > 0)
        FROM runs r ORDER BY run_id""")
