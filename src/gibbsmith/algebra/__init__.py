"""The intermediate representation (IR): expressions and their symbolic transformations.

`expression` defines the node type and states its contracts. The other modules simplify,
differentiate, evaluate and print expressions.
"""
