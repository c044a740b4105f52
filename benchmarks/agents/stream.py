"""A streamed reply, printed so that the edges of its chunks show."""

from openai import OpenAI

messages = [{"role": "user", "content": "Write a polite apology."}]
stream = OpenAI().chat.completions.create(model="gpt-4o-mini", messages=messages, stream=True)
print("agent:", "|".join(chunk.choices[0].delta.content or "" for chunk in stream))
