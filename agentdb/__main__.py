from agentdb.cli import main

main()
