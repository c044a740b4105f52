"""Which dialect a request speaks, and which provider serves it.

The agent's process imports this, so no dialect may import a provider's SDK.
"""

from urllib.parse import urlsplit

from agentdb.providers.anthropic import AnthropicMessages
from agentdb.providers.dialect import Dialect
from agentdb.providers.gemini import Gemini
from agentdb.providers.ollama import OllamaChat
from agentdb.providers.openai_chat import OpenAIChat
from agentdb.providers.openai_responses import OpenAIResponses

_VENDORS: dict[Dialect, str] = {
    OpenAIChat(): "openai",
    OpenAIResponses(): "openai",
    AnthropicMessages(): "anthropic",
    Gemini(): "google",
    OllamaChat(): "ollama",
}
_BY_NAME = {dialect.name: dialect for dialect in _VENDORS}

# Domains, to the names that genai-prices knows their owners by.
_DOMAINS = {
    "anthropic.com": "anthropic",
    "azure-api.net": "azure",
    "azure.com": "azure",
    "baseten.co": "baseten",
    "bigmodel.cn": "zhipuai",
    "cerebras.ai": "cerebras",
    "claude.googleapis.com": "anthropic",
    "cohere.ai": "cohere",
    "cohere.com": "cohere",
    "deepseek.com": "deepseek",
    "fireworks.ai": "fireworks",
    "githubcopilot.com": "github-copilot",
    "googleapis.com": "google",
    "groq.com": "groq",
    "minimax.io": "minimax",
    "mistral.ai": "mistral",
    "moonshot.ai": "moonshotai",
    "moonshot.cn": "moonshotai",
    "novita.ai": "novita",
    "openai.com": "openai",
    "openrouter.ai": "openrouter",
    "perplexity.ai": "perplexity",
    "together.ai": "together",
    "together.xyz": "together",
    "x.ai": "x-ai",
    "z.ai": "zai",
}


def dialect_for(path: str, body: object) -> Dialect | None:
    """The format of a POST to this URL path, or None if it is not a model call."""
    if not isinstance(body, dict):
        return None
    path = path.partition("?")[0].rstrip("/")
    return next((dialect for dialect in _VENDORS if dialect.accepts(path, body)), None)


def dialect_named(name: str) -> Dialect:
    """The dialect with this `name`. Raises KeyError if there is none."""
    return _BY_NAME[name]


def provider_of(url: str, dialect: Dialect) -> str:
    """Who serves this URL or, for an unknown host, whose format it speaks."""
    host = urlsplit(url).hostname or ""
    while host and host not in _DOMAINS:
        host = host.partition(".")[2]
    return _DOMAINS.get(host) or _VENDORS[dialect_named(dialect.name)]
