"""The papers' tables and figures, with their results beside ours."""
