"""The lint rules, each in a file or folder of its own. A rule's docstring is its documentation.

A rule takes a type-checked model and returns diagnostics.
"""
