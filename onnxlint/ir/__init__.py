"""The program: values, nodes and scopes, the type constraints between them, and walks over the graph."""
