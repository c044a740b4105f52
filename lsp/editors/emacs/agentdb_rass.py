"""A preset for rass, the multiplexer: `rass ./agentdb_rass.py -- PYTHON-SERVER -- agentdb lsp`.

By itself rass sends requests for hints and hovers to its first server only.
"""

from rassumfrassum.frassum import LspLogic

HINTS, HOVER = "textDocument/inlayHint", "textDocument/hover"
CAPABILITIES = {HINTS: "inlayHintProvider", HOVER: "hoverProvider"}


def markdown(contents):
    """Any of the four forms that a hover's contents can take."""
    if isinstance(contents, str):
        return contents
    if isinstance(contents, list):
        return "\n\n".join(map(markdown, contents))
    if "language" in contents:
        return f"```{contents['language']}\n{contents['value']}\n```"
    return contents["value"]


class AskEveryServer(LspLogic):
    async def on_client_request(self, method, params, servers):
        if capability := CAPABILITIES.get(method):
            # An empty object, too, means yes.
            return [each for each in servers if each.caps.get(capability) not in (None, False)]
        return await super().on_client_request(method, params, servers)

    def process_responses(self, method, items):
        if method not in CAPABILITIES:
            return super().process_responses(method, items)
        answers = [item.payload for item in items if item.payload and not item.is_error]
        if method == HINTS:
            return [hint for answer in answers for hint in answer], False
        if len(answers) < 2:
            return next(iter(answers), None), False
        text = markdown([answer["contents"] for answer in answers])
        return {"contents": {"kind": "markdown", "value": text}}, False


def logic_class():
    return AskEveryServer
