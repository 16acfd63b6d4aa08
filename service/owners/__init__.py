"""`jobs`, `why` and `history` for a cluster's users, each kept to the namespaces in which they may list pods.

No text that the scheduler or the debugger wrote about the whole cluster reaches them. What they get is made of numbers,
codes and names that are theirs: `sight` and `past` copy those out of the state and the log, `sieve` out of an
explanation, and only then are sentences written. A field, event or code that these three do not list is left out.
"""
