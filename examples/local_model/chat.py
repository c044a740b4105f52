"""A chat with a small model on this machine. An empty line, or the end of input, ends it."""

import os
from contextlib import suppress

from openai import OpenAI

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
URL = os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1")

client = OpenAI(base_url=URL, api_key="unused")


def answer(messages):
    stream = client.chat.completions.create(
        model=MODEL,
        messages=messages,
        max_tokens=24,
        temperature=0.9,
        stream=True,
        # For this model, `transformers serve` ignores the temperature unless told to sample.
        extra_body={"generation_config": '{"do_sample": true}'},
    )
    reply = ""
    for chunk in stream:
        if chunk.choices and (piece := chunk.choices[0].delta.content):
            print(piece, end="", flush=True)
            reply += piece
    print()
    return reply


messages = [{"role": "system", "content": "Answer in one short sentence."}]
with suppress(EOFError):
    while question := input("> "):
        messages.append({"role": "user", "content": question})
        messages.append({"role": "assistant", "content": answer(messages)})
