"""`agentdb dap`: a session, as editors know debuggers. It only translates."""
