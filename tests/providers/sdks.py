"""The real SDKs behind one interface, each with the ways in which agents send a reply back."""

import anthropic
import httpx2
import openai
from google import genai
from google.genai import types
from providers.samples import ANTHROPIC, CHAT, GEMINI, RESPONSES

QUESTION = {"role": "user", "content": "Refund order 7."}
SYSTEM = "Be brief."
SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}


def _copies(values):
    yield values
    yield [value.model_dump() for value in values]
    yield [value.model_dump(exclude_none=True) for value in values]


class Chat:
    error = openai.APIStatusError

    def __init__(self, url, http):
        self.client = openai.OpenAI(base_url=f"{url}/v1", api_key="k", http_client=http)

    def ask(self, history=(), stream=False):
        tool = {"name": "refund", "parameters": SCHEMA, "strict": True}
        request = {
            "model": "m",
            "messages": [{"role": "developer", "content": SYSTEM}, QUESTION, *history],
            "tools": [{"type": "function", "function": tool}],
        }
        if not stream:
            return self.client.chat.completions.create(**request)
        options = {"include_usage": True}
        with self.client.chat.completions.stream(**request, stream_options=options) as events:
            return events.get_final_completion()

    def echoes(self, reply):
        return _copies([reply.choices[0].message])

    def results(self, requests):
        return [{"role": "tool", "tool_call_id": r.id, "content": '{"ok": 1}'} for r in requests]


class Responses(Chat):
    def ask(self, history=(), stream=False):
        request = {
            "model": "m",
            "instructions": SYSTEM,
            "input": [QUESTION, *history] if history else QUESTION["content"],
            "tools": [{"type": "function", "name": "refund", "parameters": SCHEMA, "strict": True}],
        }
        if not stream:
            return self.client.responses.create(**request)
        with self.client.responses.stream(**request) as events:
            return events.get_final_response()

    def echoes(self, reply):
        return _copies(reply.output)

    def results(self, requests):
        kind = "function_call_output"
        return [{"type": kind, "call_id": r.id, "output": '{"ok": 1}'} for r in requests]


class Anthropic:
    error = anthropic.APIStatusError

    def __init__(self, url, http):
        self.client = anthropic.Anthropic(base_url=url, api_key="k", http_client=http)

    def ask(self, history=(), stream=False):
        request = {
            "model": "m",
            "max_tokens": 100,
            "system": SYSTEM,
            "messages": [QUESTION, *history],
            "tools": [{"name": "refund", "input_schema": SCHEMA}],
        }
        if not stream:
            return self.client.messages.create(**request)
        with self.client.messages.stream(**request) as events:
            return events.get_final_message()

    def echoes(self, reply):
        return ([{"role": "assistant", "content": blocks}] for blocks in _copies(reply.content))

    def results(self, requests):
        kind = "tool_result"
        blocks = [{"type": kind, "tool_use_id": r.id, "content": '{"ok": 1}'} for r in requests]
        return [{"role": "user", "content": blocks}]


class Gemini:
    error = genai.errors.APIError

    def __init__(self, url, http):
        options = types.HttpOptions(base_url=url, httpx_client=http)
        self.client = genai.Client(api_key="k", vertexai=False, http_options=options)

    def ask(self, history=(), stream=False):
        tool = {"function_declarations": [{"name": "refund", "parameters_json_schema": SCHEMA}]}
        request = {
            "model": "m",
            "contents": [{"role": "user", "parts": [{"text": QUESTION["content"]}]}, *history],
            "config": {"system_instruction": SYSTEM, "tools": [tool]},
        }
        if stream:
            return list(self.client.models.generate_content_stream(**request))
        return [self.client.models.generate_content(**request)]

    def echoes(self, reply):
        return _copies([chunk.candidates[0].content for chunk in reply])

    def results(self, requests):
        parts = [{"function_response": {"name": r.name, "response": {"ok": 1}}} for r in requests]
        return [{"role": "user", "parts": parts}]


class Tap(httpx2.BaseTransport):
    """Keeps the last exchange. With no `answer`, passes the request on to the loopback server."""

    def __init__(self, answer=None):
        self._answer = answer or httpx2.HTTPTransport(verify=False).handle_request

    def handle_request(self, request):
        self.request = request
        self.response = self._answer(request)
        self.response.read()
        return self.response


def connect(dialect, tap, url="http://127.0.0.1"):
    sdk = {CHAT: Chat, RESPONSES: Responses, ANTHROPIC: Anthropic, GEMINI: Gemini}[dialect]
    return sdk(url, httpx2.Client(transport=tap))
