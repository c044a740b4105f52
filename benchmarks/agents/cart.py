"""A tool that changes only the program's own state, which is printed at the end."""

import json

from openai import OpenAI

cart = []


def add_to_cart(item):
    cart.append(item)
    return "added"


schema = {"type": "object", "properties": {"item": {"type": "string"}}}
tools = [{"type": "function", "function": {"name": "add_to_cart", "parameters": schema}}]
messages = [{"role": "user", "content": "I need tea."}]
client = OpenAI()
while True:
    response = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=tools)
    messages.append(reply := response.choices[0].message)
    if not reply.tool_calls:
        break
    for call in reply.tool_calls:
        result = add_to_cart(**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
print("agent:", reply.content, cart)
