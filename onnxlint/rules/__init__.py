"""One file per rule: analysis in, diagnoses out. A rule's docstring is its documentation."""
