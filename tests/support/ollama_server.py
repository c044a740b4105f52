"""The scripted model, speaking Ollama's /api/chat as well."""

import json

from support.model_server import INPUT_TOKENS, OUTPUT_TOKENS, ModelServer, Seen, _fresh, _pieces


class _Ollama:
    def read(self, path, body):
        body.setdefault("stream", True)
        seen = Seen(body["model"], body)
        seen.tools = [tool["function"]["name"] for tool in body.get("tools") or []]
        for message in body["messages"]:
            if message["role"] == "tool":
                seen.result(message.get("tool_name"), message["content"])
            else:
                seen.hear(message["role"], message.get("content"))
        return seen

    def reply(self, seen, answer):
        message = {"role": "assistant", "content": answer if isinstance(answer, str) else ""}
        if not isinstance(answer, str):
            message["tool_calls"] = [
                {
                    "id": _fresh("call_"),
                    "function": {"index": index, "name": asked.name, "arguments": asked.args},
                }
                for index, asked in enumerate(answer)
            ]
        return {
            "model": seen.model,
            "created_at": "2026-01-02T03:04:05Z",
            "message": message,
            "done": True,
            "done_reason": "stop",
            "prompt_eval_count": INPUT_TOKENS,
            "eval_count": OUTPUT_TOKENS,
        }

    def stream(self, seen, reply):
        # Text comes in pieces, but each call whole.
        head = {"model": reply["model"], "created_at": reply["created_at"], "done": False}
        blank = {"role": "assistant", "content": ""}
        pieces = [{"content": piece} for piece in _pieces(reply["message"]["content"])]
        pieces += [{"tool_calls": [asked]} for asked in reply["message"].get("tool_calls", [])]
        for piece in pieces:
            yield json.dumps({**head, "message": blank | piece}) + "\n"
        yield json.dumps({**reply, "message": blank}) + "\n"

    def error(self, failure):
        return {"error": failure.text}


class OllamaServer(ModelServer):
    def __init__(self, script, **options):
        super().__init__(script, **options)
        self._formats["/api/chat"] = _Ollama()

    @property
    def env(self):
        return {**super().env, "OLLAMA_HOST": self.url, "OLLAMA_API_BASE": self.url}
