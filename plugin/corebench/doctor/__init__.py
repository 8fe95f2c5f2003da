"""What is wrong on this node: facts are gathered once, then judged by pure checks."""
