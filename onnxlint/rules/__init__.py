"""A file or folder for each rule: a typing in, diagnostics out. A rule's docstring is its documentation."""
