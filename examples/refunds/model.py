"""Not a language model: one rule that answers in OpenAI's chat format, inside this process."""

import json

import httpx2

OUR_FAULTS = ("cracked", "late", "missing")


def respond(request):
    question = json.loads(request.content)["messages"][-1]["content"]
    verdict = "yes" if any(fault in question for fault in OUR_FAULTS) else "no"
    choice = {"message": {"role": "assistant", "content": verdict}, "finish_reason": "stop"}
    # Made up, and about what a prompt with a shop's refund policy would take.
    usage = {"prompt_tokens": 800 + len(question), "completion_tokens": 1}
    return httpx2.Response(200, json={"model": "scripted", "choices": [choice], "usage": usage})


client = httpx2.Client(base_url="http://localhost/v1", transport=httpx2.MockTransport(respond))


def ask(question):
    request = {"model": "scripted", "messages": [{"role": "user", "content": question}]}
    reply = client.post("/chat/completions", json=request).json()
    return reply["choices"][0]["message"]["content"]
