"""A tool loop in which each refund is a line in a ledger."""

import json

from openai import OpenAI


def refund(order):
    with open("ledger.txt", "a") as ledger:
        ledger.write(f"refunded {order}\n")
    return {"order": order, "refunded": True}


schema = {"type": "object", "properties": {"order": {"type": "integer"}}}
tools = [{"type": "function", "function": {"name": "refund", "parameters": schema}}]
messages = [{"role": "user", "content": "Refund the damaged orders."}]
client = OpenAI()
while True:
    response = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=tools)
    messages.append(reply := response.choices[0].message)
    if not reply.tool_calls:
        break
    for call in reply.tool_calls:
        result = refund(**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})
print("agent:", reply.content)
