"""Events, values, redaction and errors: the vocabulary of everything else. No I/O."""
