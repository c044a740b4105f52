"""The front end for coding agents: an MCP server, and a skill. Only `server.py` needs the SDK."""
