"""The command line: arguments in, a table or JSON out."""
