"""A file for each kind of source, behind the protocol in ``base``."""
