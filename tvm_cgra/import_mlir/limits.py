"""How much input the importer takes. Each limit lies far above what real kernels need."""

SOURCE_BYTES = 64 << 20
CODE_BYTES = 8 << 20
"""Of the source, what lies outside comments and strings; weights are mostly strings."""
BRACKET_DEPTH = 200
NESTING_DEPTH = 64
"""Loops, conditions and calls inside one another."""
OPERATIONS = 100_000
"""Counted with every call inlined."""
RANK = 16
VECTOR_ELEMENTS = 1 << 16
BUFFER_BYTES = (1 << 32) - 1
STATIC_DATA_BYTES = 128 << 20
PARSER_SECONDS = 3
PARSER_BYTES = 640 << 20
