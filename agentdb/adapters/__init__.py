"""Other languages, through their own debuggers. A bridge process speaks for each program."""
