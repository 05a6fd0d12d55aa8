"""Users' data files, from bytes to named columns of numbers. Ambiguous content is rejected."""


class TableError(Exception):
    """What is wrong with a table, without the file's name."""
