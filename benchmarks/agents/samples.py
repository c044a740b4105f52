"""The same request three times at once. Each gets another reply."""

import asyncio

from openai import AsyncOpenAI


async def sample(client):
    messages = [{"role": "user", "content": "Suggest a name for a cat."}]
    response = await client.chat.completions.create(model="gpt-4o-mini", messages=messages)
    return response.choices[0].message.content


async def main():
    async with AsyncOpenAI() as client:
        print("agent:", await asyncio.gather(*(sample(client) for _ in range(3))))


asyncio.run(main())
