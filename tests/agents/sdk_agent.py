"""The same agent on each real SDK: sdk_agent.py API sync|async whole|stream CITY."""

import asyncio
import inspect
import json
import sys

from shop import SYSTEM, TOOLS

API, MODE, DELIVERY, CITY = sys.argv[1:]
ASYNC, STREAM = MODE == "async", DELIVERY == "stream"
SCHEMA = {"type": "object"}


async def settled(value):
    return await value if inspect.isawaitable(value) else value


async def final(manager, method):
    if ASYNC:
        async with manager as stream:
            return await getattr(stream, method)()
    with manager as stream:
        return getattr(stream, method)()


async def chat():
    import openai

    api = (openai.AsyncOpenAI if ASYNC else openai.OpenAI)().chat.completions
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": CITY}]
    tools = [{"type": "function", "function": {"name": n, "parameters": SCHEMA}} for n in TOOLS]
    while True:
        request = {"model": "gpt-4o-mini", "messages": messages, "tools": tools}
        if STREAM:
            stream = api.stream(**request, stream_options={"include_usage": True})
            reply = (await final(stream, "get_final_completion")).choices[0].message
        else:
            reply = (await settled(api.create(**request))).choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply.model_dump(exclude_none=True))
        for call in reply.tool_calls:
            result = json.dumps(TOOLS[call.function.name](**json.loads(call.function.arguments)))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


async def responses():
    import openai

    api = (openai.AsyncOpenAI if ASYNC else openai.OpenAI)().responses
    items = [{"role": "user", "content": CITY}]
    tools = [{"type": "function", "name": name, "parameters": SCHEMA} for name in TOOLS]
    while True:
        request = {"model": "gpt-4o-mini", "instructions": SYSTEM, "input": items, "tools": tools}
        if STREAM:
            reply = await final(api.stream(**request), "get_final_response")
        else:
            reply = await settled(api.create(**request))
        calls = [item for item in reply.output if item.type == "function_call"]
        if not calls:
            return reply.output_text
        items += reply.output
        for call in calls:
            result = json.dumps(TOOLS[call.name](**json.loads(call.arguments)))
            items.append(
                {"type": "function_call_output", "call_id": call.call_id, "output": result}
            )


async def claude():
    import anthropic

    api = (anthropic.AsyncAnthropic if ASYNC else anthropic.Anthropic)().messages
    messages = [{"role": "user", "content": CITY}]
    tools = [{"name": name, "input_schema": SCHEMA} for name in TOOLS]
    while True:
        request = {"model": "claude-haiku-4-5", "max_tokens": 500, "system": SYSTEM}
        request |= {"messages": messages, "tools": tools}
        if STREAM:
            reply = await final(api.stream(**request), "get_final_message")
        else:
            reply = await settled(api.create(**request))
        calls = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            return reply.content[0].text
        results = [(call.id, json.dumps(TOOLS[call.name](**call.input))) for call in calls]
        blocks = [{"type": "tool_result", "tool_use_id": i, "content": r} for i, r in results]
        messages += [{"role": "assistant", "content": reply.content}]
        messages += [{"role": "user", "content": blocks}]


async def gemini():
    import httpx2
    from google import genai
    from google.genai import types

    # Its own transport keeps the SDK on httpx2 even where aiohttp is installed.
    options = {"async_client_args": {"transport": httpx2.AsyncHTTPTransport()}}
    client = genai.Client(http_options=options)
    api = (client.aio if ASYNC else client).models
    contents = [types.Content(role="user", parts=[types.Part(text=CITY)])]
    tools = [{"function_declarations": [{"name": name} for name in TOOLS]}]
    config = {"system_instruction": SYSTEM, "tools": tools}
    while True:
        request = {"model": "gemini-2.5-flash", "contents": contents, "config": config}
        if STREAM:
            stream = await settled(api.generate_content_stream(**request))
            chunks = [chunk async for chunk in stream] if ASYNC else list(stream)
        else:
            chunks = [await settled(api.generate_content(**request))]
        said = [chunk.candidates[0].content for chunk in chunks]
        parts = [part for content in said if content for part in content.parts or []]
        calls = [part.function_call for part in parts if part.function_call]
        if not calls:
            return "".join(part.text or "" for part in parts)
        answers = [
            types.Part.from_function_response(name=c.name, response=TOOLS[c.name](**c.args))
            for c in calls
        ]
        contents += [types.Content(role="model", parts=parts)]
        contents += [types.Content(role="user", parts=answers)]


print(asyncio.run(globals()[API]()))
