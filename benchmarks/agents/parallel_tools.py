"""Three bookings at once, each a line in a ledger. The first to start is the last to finish."""

import asyncio
import json

from openai import AsyncOpenAI

SECONDS = {"flight": 0.3, "hotel": 0.2, "car": 0.1}


async def book(what):
    await asyncio.sleep(SECONDS[what])
    with open("ledger.txt", "a") as ledger:
        ledger.write(f"booked {what}\n")
    return f"{what} booked"


async def answer(call):
    result = await book(**json.loads(call.function.arguments))
    return {"role": "tool", "tool_call_id": call.id, "content": result}


async def main():
    schema = {"type": "object", "properties": {"what": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": "book", "parameters": schema}}]
    messages = [{"role": "user", "content": "Book my trip."}]
    async with AsyncOpenAI() as client:
        while True:
            response = await client.chat.completions.create(
                model="gpt-4o-mini", messages=messages, tools=tools
            )
            messages.append(reply := response.choices[0].message)
            if not reply.tool_calls:
                break
            messages += await asyncio.gather(*map(answer, reply.tool_calls))
    print("agent:", reply.content)


asyncio.run(main())
